"""One run through the three bricks. Only this part of the join needs Linux."""

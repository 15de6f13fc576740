"""Real servers on the lab's internet, each with a log of what reached it."""

"""Many runs and heavy ones, held against the logs of the servers."""

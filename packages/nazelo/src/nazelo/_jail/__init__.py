"""The jail: bubblewrap, the launcher, Landlock, seccomp, limits and the terminal."""

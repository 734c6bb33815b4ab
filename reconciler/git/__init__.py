"""Running git, for both the source and the state."""

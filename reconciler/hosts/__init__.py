"""A shell on a machine: probe it; start, read and stop jobs."""

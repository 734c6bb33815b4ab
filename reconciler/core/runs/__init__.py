"""Runs and their jobs, from submitted to done."""

"""Finds a place for every waiting job, on machines we have or on the cheapest we may launch."""

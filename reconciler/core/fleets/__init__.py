"""Fleets and their machines: what joins, what is replaced and what goes."""

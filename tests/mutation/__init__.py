"""Mutation testing of the core. Run it with scripts/mutate."""

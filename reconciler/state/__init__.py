"""Keeps the records between passes, and passes apart."""

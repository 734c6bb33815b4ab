"""Reads commits from git."""

"""Loads gpuhunt's prices and caches them."""

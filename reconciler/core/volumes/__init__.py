"""Volumes: created, grown and attached as git says, and deleted only on request."""

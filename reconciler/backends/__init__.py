"""Adapters for clouds and engines. They carry out requests and decide nothing."""

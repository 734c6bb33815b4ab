"""Keeps tasks' outputs by content, and moves them to and from where jobs run. See docs/reference/outputs.md."""

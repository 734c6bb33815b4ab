"""The frozen values that the core takes and returns."""

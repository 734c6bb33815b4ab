"""Every decision, as pure functions of frozen values."""

"""The accounts: who used what. See docs/reference/usage.md."""

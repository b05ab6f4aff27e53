"""The Grade dock."""

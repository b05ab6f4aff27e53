"""The My lab dock."""

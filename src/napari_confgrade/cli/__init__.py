"""The confgrade command."""

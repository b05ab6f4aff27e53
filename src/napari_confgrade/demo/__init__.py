"""Synthetic slides, which show the workflow and prove nothing about accuracy."""

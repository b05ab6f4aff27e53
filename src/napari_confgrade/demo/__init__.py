"""Generating synthetic slides for the demo. They show the workflow, not real accuracy."""

"""Turns a slide, a feature file or a table of tile scores into a bag of tile vectors."""

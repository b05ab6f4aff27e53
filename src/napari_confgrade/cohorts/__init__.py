"""Labelled slides: their tables, files, patients and splits."""

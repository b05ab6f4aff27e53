"""Training a classifier of whole images."""

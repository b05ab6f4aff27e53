"""A model's folder and card, and its heads."""

"""The attention-MIL head, its losses, and the model on disk."""

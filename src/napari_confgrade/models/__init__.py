"""A model on disk (its folder, description and card), and the heads that grade tile vectors."""

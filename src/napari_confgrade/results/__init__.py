"""A slide's result, and a folder of them."""

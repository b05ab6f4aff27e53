"""What a model says of itself, a slide's result, and their files."""

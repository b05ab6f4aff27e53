"""One reader for each family of formats. `Slide` hides them all."""

"""One reader for each family of slide formats. Other packages use them only through `Slide`."""

"""The bar under the slide, which the Grade and Worklist docks share."""

"""A model in another lab: trying it, adapting it, certifying it and watching it."""

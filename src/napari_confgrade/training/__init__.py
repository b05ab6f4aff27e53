"""Fitting a model to a labelled cohort."""

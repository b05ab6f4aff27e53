"""Adapting a model to another lab from a few of its labelled slides."""

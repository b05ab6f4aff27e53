"""Making a model from another tool's tile classifier, or from tables of its scores."""

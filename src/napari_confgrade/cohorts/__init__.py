"""Label and prediction tables, and splits by patient."""

"""The worklist and the decision log."""

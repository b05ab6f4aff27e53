"""The docks: thin views of the session."""

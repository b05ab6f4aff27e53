"""The Review workspace: its Start tab, which opens the other docks."""

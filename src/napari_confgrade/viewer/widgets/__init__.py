"""Qt parts that the docks share."""

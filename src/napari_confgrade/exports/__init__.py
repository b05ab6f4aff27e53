"""Results and decisions as files: tables, GeoJSON and the slide report."""

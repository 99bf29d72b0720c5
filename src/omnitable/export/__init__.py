"""Writing query results as datasets."""

"""SQL over logical tables."""

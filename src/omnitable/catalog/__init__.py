"""SQL metadata, changed only by numbered snapshots."""

"""Files: tiles, the scan that zips them, and the id index."""

"""DuckDB: its connections, its parser and its expressions."""

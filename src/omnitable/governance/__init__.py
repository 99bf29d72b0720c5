"""Looking after a table: status, lineage, deletes and checks."""

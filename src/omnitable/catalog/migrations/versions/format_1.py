"""The baseline. A new catalog is created straight from `schema.py`, so there is nothing to do here."""

revision = "format_1"
down_revision = None

"""Turning source files into committed batches."""

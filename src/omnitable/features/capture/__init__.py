"""Turning live Python code into stored source, and back."""

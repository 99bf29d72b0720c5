"""Running tasks in supervised worker processes."""

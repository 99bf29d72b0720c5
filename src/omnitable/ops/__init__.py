"""Built-in operators, written with the public feature API alone."""

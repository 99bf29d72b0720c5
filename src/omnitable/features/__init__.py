"""Declaring features, capturing their code and registering versions."""

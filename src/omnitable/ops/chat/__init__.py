"""Conversations: reading the shapes that datasets give them, and measuring them."""

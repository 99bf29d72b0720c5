"""Commands that combine several of the layers below."""

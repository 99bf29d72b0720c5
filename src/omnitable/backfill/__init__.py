"""Planning and computing missing cells."""

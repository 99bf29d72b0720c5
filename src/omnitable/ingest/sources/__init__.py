"""From the sources that a user names to the files to read."""

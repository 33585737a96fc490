"""Keep parts of the user's own files current, and leave every other byte as it is."""

"""Reading packages and libraries: `reader.read_all` gives a `contents.Contents` for each."""

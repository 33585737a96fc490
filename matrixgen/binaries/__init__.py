"""Reading packages and libraries: `reader.read_contents` gives a `contents.Contents`."""

"""Reading text as people save it, and writing files so that none is ever half written."""

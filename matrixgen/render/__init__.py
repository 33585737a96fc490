"""Rendering: a pure function from a project to the text of its files, and the writer that puts them on disk."""

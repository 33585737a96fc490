"""Render the build scripts, flags and CI of a GPU package from one checked policy."""

__version__ = "0.1.0"

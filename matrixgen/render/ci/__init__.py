"""The CI pipelines, built as data."""

"""The rules, grouped by subject. Each takes a target or a project and yields findings."""

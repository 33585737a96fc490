"""The policy: its models, loading with line numbers, and resolving into targets."""

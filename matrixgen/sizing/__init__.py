"""Measured sizes, the estimates made from them, and the search for a list that fits a budget."""

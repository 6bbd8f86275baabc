"""Identifies the code that a Pulumi program runs, by content and without importing it."""

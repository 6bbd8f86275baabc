"""Rolls out a new revision to a chart's releases in batches, and rolls it back."""

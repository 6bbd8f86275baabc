"""Decides whether an object can be deleted, and what a delete would cascade to."""

"""Compares objects, redacts secret values and formats plans."""

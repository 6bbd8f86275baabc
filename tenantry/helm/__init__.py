"""Loads charts, merges their values, and renders them with the Helm binary."""

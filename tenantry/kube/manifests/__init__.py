"""Parses and validates YAML and JSON manifests."""

"""Locates the stack's config files, and runs the checks that need their YAML source."""

"""Executes planned changes."""

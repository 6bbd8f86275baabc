"""Waits for readiness or deletion, and diagnoses failures."""

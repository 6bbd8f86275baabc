"""Computes changes from declared and live objects. This package never writes to a cluster."""

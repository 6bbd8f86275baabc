"""Checks the health of clusters, and their drift from a stack's last deployment."""

"""Rolls out a Helm chart to multiple clusters and projects."""

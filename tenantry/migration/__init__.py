"""Imports releases from Helm, helmfile, Flux and Argo CD, and exports them to Helm."""

"""Manages the permissions of edge nodes, and the credentials of the nodes and their gateway."""

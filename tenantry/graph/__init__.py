"""The dependency graph of a stack: its nodes and edges, their selection, and the scheduler."""

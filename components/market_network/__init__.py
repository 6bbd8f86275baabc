"""A network of apps that have separate workspaces and can read each other's identities."""

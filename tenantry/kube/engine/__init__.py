"""The entry points that plan and apply a cluster together with its kcp workspaces."""

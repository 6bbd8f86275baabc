"""`tenantry watch`: continuously reconciles the clusters with the stack's last deployment."""

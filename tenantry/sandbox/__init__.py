"""Real control planes on loopback, for trying and testing Tenantry without a cluster."""

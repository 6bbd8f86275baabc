"""End-to-end benchmarks of Tenantry's commands against comparable tools (peers). Run `make bench`."""

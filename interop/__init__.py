"""Third-party binaries that `make interop` and the benchmarks run with Tenantry."""

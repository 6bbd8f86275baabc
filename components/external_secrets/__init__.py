"""Configures External Secrets Operator (ESO) as two out-of-cluster processes next to the control plane."""

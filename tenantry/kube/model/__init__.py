"""Types and pure functions that describe Kubernetes objects and changes to them."""

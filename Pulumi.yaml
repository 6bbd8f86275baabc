name: tenantry
description: A multi-tenant, multi-cluster Kubernetes platform
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks

description: Pod Security, RBAC, workload and platform rules for every object that a Tenantry stack applies
runtime:
  name: python
  options:
    virtualenv: ../.venv

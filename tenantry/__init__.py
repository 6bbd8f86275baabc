"""The parts of Tenantry that declare no Pulumi resource: the engine, the sandbox and the CLI."""

from tenantry.namespace_packages import check_namespace_packages

# Check on import: this is the first installed code to run if a project has its own copy of the framework.
check_namespace_packages()

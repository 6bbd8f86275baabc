"""Entry point for `python -m tenantry`, which is equivalent to the `tenantry` command."""

from tenantry.cli.main import main

main()

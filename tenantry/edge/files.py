"""The gateway's certificate, key and kubeconfig files, and their export from a stack's outputs."""

import json
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import write_private
from tenantry.state.reader import run_pulumi_stack_command

CA_CERT_FILE, CERT_FILE, KEY_FILE, KUBECONFIG_FILE = "ca.crt", "tls.crt", "tls.key", "kubeconfig"
KUBECONFIG_CONTEXT = "edge-gateway"


def export_gateway_files(cluster: str | None, stack: str | None, output_directory: Path) -> str:
    """Write the gateway files of `cluster` in `stack` to `output_directory`, and return the listen address.

    `cluster` may be None if only one cluster has edge nodes.
    """
    outputs = json.loads(run_pulumi_stack_command("output", "--json", stack=stack)).get("edge", {})
    if not outputs:
        raise TenantryError("the stack has no tenantry:edge. Add it and run `pulumi up`, or pass --files.")
    if (cluster := cluster or (next(iter(outputs)) if len(outputs) == 1 else "")) not in outputs:
        raise TenantryError(f"specify one of the clusters that have edge nodes: {', '.join(outputs)}.")
    for name, content in outputs[cluster]["gateway"]["files"].items():
        write_private(output_directory / name, content)
    return str(outputs[cluster]["gateway"]["listen"])

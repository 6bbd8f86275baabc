"""`tenantry graph`: the dependency graph of the stack file, from the plan of a preview."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from tenantry.errors import TenantryError
from tenantry.graph.mermaid import format_mermaid
from tenantry.graph.units import Edge, Node
from tenantry.state.reader import redact_pulumi_output


def format_stack_graph(stack: str | None) -> str:
    """Return the graph of `stack`, or of the selected stack, as Mermaid. Raise if it cannot be planned."""
    with TemporaryDirectory() as directory:
        plan_path = Path(directory, "plan.json")
        result = subprocess.run(
            ["pulumi", "--non-interactive", "preview", *([f"--stack={stack}"] if stack else [])],
            env=os.environ | {"TENANTRY_PLAN_JSON": str(plan_path), "TENANTRY_PLAN_MARKDOWN": ""},
            capture_output=True,
            text=True,
        )
        plan = orjson.loads(plan_path.read_bytes()) if plan_path.exists() else {}
    if not (graph := plan.get("graph")) or (result.returncode and not graph["nodes"]):
        cause = "\n".join(plan.get("errors", ())) or redact_pulumi_output(result.stderr or result.stdout)
        raise TenantryError(f"the stack cannot be planned: {cause.strip().removeprefix('error: ')}")
    edges = [
        Edge(Node(**edge["dependent"]), Node(**edge["dependency"]), edge["reason"]) for edge in graph["edges"]
    ]
    return format_mermaid([Node(**node) for node in graph["nodes"]], edges)

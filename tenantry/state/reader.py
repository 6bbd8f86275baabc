"""Reads a stack's state with `pulumi stack export`."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from typing import Any

from tenantry.errors import TenantryError
from tenantry.kube.diff.redaction import Redactor
from tenantry.state.deployed import DeployedComponent, list_deployed_components
from tenantry.state.parser import StackState
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.redaction import register_properties, register_unanalyzed_releases
from tenantry.urls import redact_urls

# The ID of an input snapshot. If it is set, the Pulumi program reads that instead of the project's files.
RECONCILE_VARIABLE = "TENANTRY_DEPLOYED"
SECRET_SIGNATURE_KEY = "4dabf18193072939515e22adb298388d"


@dataclass(frozen=True)
class Deployment:
    components: list[DeployedComponent]
    state: StackState = field(repr=False)
    redactor: Redactor = field(repr=False, compare=False)

    @property
    def is_complete(self) -> bool:
        return self.state.is_last_update_finished


def run_pulumi(*arguments: str, stack: str | None, failure: str, stdin: bytes = b"") -> str:
    """Run `pulumi` with `arguments` and `stdin` on `stack`, or on the selected stack. Return its stdout.

    If the command fails, raise a TenantryError that starts with `failure`.
    """
    command = ["pulumi", "--non-interactive", *arguments, *([f"--stack={stack}"] if stack else [])]
    result = subprocess.run(command, input=stdin, capture_output=True)
    if result.returncode:
        cause = redact_pulumi_output(result.stderr.decode(errors="replace")).strip().removeprefix("error: ")
        raise TenantryError(f"{failure}: {cause}")
    return result.stdout.decode()


def run_pulumi_stack_command(*arguments: str, stack: str | None) -> str:
    """Run `pulumi stack` with `arguments` on `stack`, and return its stdout, with secrets in plaintext."""
    failure = "the stack's state cannot be read"
    return run_pulumi("stack", *arguments, "--show-secrets", stack=stack, failure=failure)


def redact_pulumi_output(output: str) -> str:
    """Redact the URLs in `output`. Pulumi prints the backend and proxy URLs with their credentials."""
    return redact_urls(output, [os.environ.get("PULUMI_BACKEND_URL", "")])


def export_resources(stack: str | None) -> list[PropertyMap]:
    """Return the resources in the state of `stack`, with their inputs and outputs in plaintext."""
    exported = json.loads(run_pulumi_stack_command("export", stack=stack), object_hook=_unwrap_secret)
    return exported["deployment"].get("resources") or []


def read_deployment(stack: str | None) -> Deployment:
    """Return the deployment in the state of `stack`. Raise TenantryError if it has never been deployed."""
    state = StackState(export_resources(stack))
    if state.fleet.connections is None:
        raise TenantryError("nothing has been deployed with this stack. Run `pulumi up` first.")
    redactor = Redactor()
    register_properties(redactor, encode_properties(state.fleet))
    for rollouts in state.legacy_rollouts:
        register_unanalyzed_releases(redactor, rollouts.latest)
    components = list_deployed_components(state.components, state.fleet.skipped_clusters, redactor)
    return Deployment(
        sorted(components, key=lambda deployed: (deployed.cluster, deployed.component)), state, redactor
    )


def _unwrap_secret(value: PropertyMap) -> Any:
    return json.loads(value["plaintext"]) if SECRET_SIGNATURE_KEY in value and "plaintext" in value else value

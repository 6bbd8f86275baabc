"""Reapplies the last deployment by running `pulumi up` through the Automation API."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pulumi import automation

from tenantry.errors import TenantryError
from tenantry.state.reader import RECONCILE_VARIABLE, redact_pulumi_output


class StackLockedError(TenantryError):
    """Another update holds the stack's lock."""


@dataclass(frozen=True)
class Reconciler:
    stack: automation.Stack
    policy_packs: Sequence[str]
    policy_configs: Sequence[str]

    def reconcile_snapshot(self, snapshot_id: str, target_urns: list[str]) -> None:
        """Run `pulumi up` on `target_urns`, for the nodes that were deployed from the snapshot `snapshot_id`.

        Raise `StackLockedError`, or `TenantryError` if it fails.
        """
        self.stack.workspace.env_vars = {RECONCILE_VARIABLE: snapshot_id}
        try:
            self.stack.up(
                message="tenantry watch",
                target=target_urns,
                policy_packs=list(self.policy_packs),
                policy_pack_configs=list(self.policy_configs),
                show_secrets=False,
                suppress_outputs=True,
                color="never",
            )
        except automation.ConcurrentUpdateError:
            raise StackLockedError("the stack is locked by another update") from None
        except automation.CommandError as error:
            output = redact_pulumi_output(str(error))
            error_match = re.search(r"(?ms)^(Diagnostics|Policies):.*?(?=^Resources:|\Z)", output)
            error_match = error_match or re.search(r"(?s)error: .*", output)
            raise TenantryError((error_match[0] if error_match else output).strip()) from None


def open_stack(name: str | None) -> automation.Stack:
    """Return the stack `name`, or the selected stack if `name` is None, without changing the selection."""
    try:
        workspace = automation.LocalWorkspace(work_dir=str(Path.cwd()))
        if not (name := name or getattr(workspace.stack(), "name", None)):
            raise TenantryError("no stack is selected. Specify one with --stack.")
    except automation.CommandError as error:
        raise TenantryError(redact_pulumi_output(str(error)).rpartition("error: ")[2].strip()) from None
    return _UnselectedStack(name, workspace)


class _UnselectedStack(automation.Stack):
    """Skips the base class's `pulumi stack select`, which would redirect the user's own commands."""

    def __init__(self, name: str, workspace: automation.Workspace) -> None:
        self.name, self.workspace = name, workspace

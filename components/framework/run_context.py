"""The state of one run of the program."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

import pulumi
from msgspec.structs import replace

from components.framework.snapshot import InputSnapshot
from components.pulumi_internals import read_stack_resources
from tenantry.errors import TenantryError
from tenantry.graph.selection import Selection
from tenantry.graph.units import Node
from tenantry.kube.client.credentials import Connection
from tenantry.kube.diff.redaction import Redactor
from tenantry.pulumi_command import TARGET_OPTIONS, get_option_values
from tenantry.render.strategic_merge import StrategicMerger
from tenantry.state.parser import StackState
from tenantry.state.reader import RECONCILE_VARIABLE


@dataclass(repr=False)
class RunContext:
    restored_snapshot_id: str = ""  # set if `tenantry watch` started the run, to reapply that snapshot
    is_targeted_run: bool = False  # `--target` limits the run to resources other than Tenantry's
    selection: Selection = field(default_factory=Selection)
    only_nodes: Collection[Node] | None = None  # if set, it replaces `selection`
    # Unselected units whose spec has an error, and whether each is suspended.
    invalid_units: dict[str, bool] = field(default_factory=dict)
    # In a reconcile run, the last update's connections, by the cluster's key in the snapshot.
    latest_connections: dict[str, Connection] = field(default_factory=dict)
    redactor: Redactor = field(default_factory=Redactor)
    secrets: set[str] = field(default_factory=set)  # of this run's config, Outputs and encrypted files
    merger: StrategicMerger = field(default_factory=StrategicMerger)
    fleet_name: str | None = None
    _is_started: bool = False

    def __post_init__(self) -> None:
        self.inputs = InputSnapshot(self.add_secrets)

    def add_secrets(self, values: Iterable[str]) -> None:
        """Redact `values` from this run's output, and from that of later commands."""
        self.redactor.add_secrets(new_values := set(values) - self.secrets)
        self.secrets |= new_values

    @property
    def is_reconcile_run(self) -> bool:
        return bool(self.restored_snapshot_id)

    def start(self) -> None:
        """Prepare `inputs` for the first read. Later calls do nothing."""
        if self._is_started:
            return
        if self.is_reconcile_run:
            self._restore_snapshot()
        else:
            self.inputs.get_or_record("selection", lambda: str(self.selection))  # part of the digest
            self.inputs.read_code(with_policy_packs=not pulumi.runtime.is_dry_run())
        self._is_started = True

    def register_fleet(self, name: str) -> None:
        """Record the Fleet `name`. Reject a second one, as each would remove the other's components."""
        if self.fleet_name is not None:
            raise TenantryError(
                f"{name}: a program can have only one Fleet. Pass all clusters to {self.fleet_name}."
            )
        self.fleet_name = name

    def _restore_snapshot(self) -> None:
        """Restore the inputs, and select the nodes that were deployed from them and are not on hold."""
        state, self.only_nodes = (
            StackState.from_resources_by_urn(read_stack_resources()),
            (nodes := set[Node]()),
        )
        for stored in (item for item in state.components if item.cluster not in state.fleet.skipped_clusters):
            for node in stored.nodes:
                if node.snapshot_id == self.restored_snapshot_id and not node.hold_reason:
                    nodes.add(Node(node.unit, node.snapshot_cluster))
                    self.latest_connections[node.snapshot_cluster] = replace(
                        stored.connection, cluster=node.snapshot_cluster
                    )
        if not nodes:
            raise TenantryError(
                "Cannot reconcile: a later `pulumi up` has started, or changed the deployment."
            )
        self.inputs.restore_from_state(state.get_snapshots()[self.restored_snapshot_id])


@cache
def get_run_context() -> RunContext:
    """Return the context of this process's run.

    This is for the entry points that a program calls with no context (`read_stack`, `plain_errors` and
    `Fleet`), and for logging, which must always use the redactor. All other code receives the context.
    """
    if snapshot_id := os.environ.get(RECONCILE_VARIABLE):
        return RunContext(snapshot_id)
    if get_option_values(*TARGET_OPTIONS):
        return RunContext(is_targeted_run=True, only_nodes=())
    return RunContext(selection=Selection.from_environment(os.environ))

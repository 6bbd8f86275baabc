"""Read-only drift detection: compares a cluster with the objects that a component last applied."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tenantry.errors import ClusterUnreachableError, TenantryError, format_cluster_errors
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.diff.formatting import format_names, format_plan
from tenantry.kube.engine.plan_workspaces import plan_cluster
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject, InventoryRecord
from tenantry.kube.model.object_rules import ObjectSelector
from tenantry.kube.model.objects import NAMESPACES, Object, ObjectRef, is_terminating
from tenantry.rollout.release_record import is_release_record_or_hook
from tenantry.state.deployed import DeployedComponent


@dataclass(frozen=True)
class DriftReport:
    changes: list[Change] = field(default_factory=list)
    # Namespaces that were created or changed after their usage profiles were applied.
    outdated_namespaces: list[str] = field(default_factory=list)
    # For example, an object that another client has recreated. An update may resolve it.
    planning_error: str = ""
    rejection: str = ""  # errors that no update can resolve
    live: dict[ObjectRef, Object] = field(default_factory=dict)

    @property
    def needs_update(self) -> bool:
        return bool(self.changes or self.outdated_namespaces or self.planning_error)

    @property
    def drift_count(self) -> int:
        return (
            len(self.changes)
            + len(self.outdated_namespaces)
            + bool(self.planning_error)
            + bool(self.rejection)
        )

    def format_details(self, cluster: str) -> str:
        """Return the plan and errors for `cluster`, or an empty string if there is no drift."""
        names = format_names(self.outdated_namespaces)
        outdated_message = f"cluster {cluster}: these Namespaces are new or have changed: {names}"
        sections = (
            format_plan(cluster, self.changes),
            outdated_message * bool(self.outdated_namespaces),
            self.planning_error,
            self.rejection,
        )
        return "\n".join(filter(None, sections))


async def detect_drift(
    client: Client,
    discovery: Discovery,
    deployed: DeployedComponent,
    only_refs: Collection[ObjectRef] = (),
) -> DriftReport:
    """Plan the objects of `deployed` with `client` and `discovery`, and return the redacted drift.

    A non-empty `only_refs` limits the comparison to those objects.
    """
    no_options = ApplyOptions()
    options_by_ref = {
        ref: ApplyOptions(ignore_rules=((ObjectSelector(), rules.ignored),))
        for ref, rules in deployed.rules.items()
    }

    def declare_objects(bodies: list[Object]) -> list[DeclaredObject]:
        return [
            DeclaredObject(
                body, "as last applied", options_by_ref.get(ObjectRef.from_object(body), no_options)
            )
            for body in bodies
        ]

    bodies, workspace_bodies, outdated_namespaces = deployed.objects, deployed.get_workspace_objects(), []
    if only_refs:
        bodies, workspace_bodies = [body for body in bodies if ObjectRef.from_object(body) in only_refs], {}
    redactor, tenants = deployed.redactor, deployed.tenants
    is_subset = bool(tenants or only_refs) or not deployed.lists_all_objects
    if tenants:
        namespaces, _ = await client.list_objects(NAMESPACES, metadata_only=True)
        outdated_namespaces = tenants.list_changed_namespaces(namespaces)
        active_namespaces = {live["metadata"]["name"] for live in namespaces if not is_terminating(live)}
        unchanged_namespaces = active_namespaces - set(outdated_namespaces)
        bodies = [body for body in bodies if body["metadata"]["namespace"] in unchanged_namespaces]
    refs = [ObjectRef.from_object(body) for body in bodies]
    # A Job that was deleted automatically after it finished is not drift.
    job_digests = {
        ref.key: ["", ownership.compute_digest(ref, body)]
        for ref, body in zip(refs, bodies, strict=True)
        if ref.kind == "Job"
    }
    last_applied = deployed.stored.record.last_applied or job_digests
    kinds = frozenset(ref.group_kind for ref in refs)
    namespace_names = frozenset(ref.namespace for ref in refs) - {""}
    declaration = Declaration(
        declare_objects(bodies),
        workspace_declarations={
            path: Declaration(declare_objects(objects)) for path, objects in workspace_bodies.items()
        },
        is_prune_exempt=lambda live: is_subset or is_release_record_or_hook(live),
        isolate_namespace_errors=bool(tenants),
        is_reconcile=True,
    )
    object_sets = {
        "set": (declaration, InventoryRecord(deployed.stored.owner, kinds, namespace_names, last_applied))
    }
    client.on_read = redactor.add_objects
    try:
        plan = (await plan_cluster(client, discovery, object_sets, preview=False))["set"]
    except (ClusterUnreachableError, ApiError):
        raise
    except TenantryError as error:
        return DriftReport(
            outdated_namespaces=outdated_namespaces, planning_error=redactor.redact_text(str(error))
        )
    return DriftReport(
        redactor.redact_changes(change for change in plan.changes if change.action is not Action.AWAIT),
        outdated_namespaces,
        rejection=redactor.redact_text(format_cluster_errors(client.cluster, plan.errors)),
        live={ref: live for ref, live in plan.owned_objects.items() if ref in plan.objects},
    )

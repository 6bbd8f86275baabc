"""Plans a cluster and the contents of its kcp workspaces, treating each workspace as a separate cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tenantry.errors import AggregateError, raise_cluster_errors
from tenantry.kube.client import workspaces
from tenantry.kube.client.discovery import Discovery, discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.client.workspaces import WorkspaceClient
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.declaration import Declaration, DeclaredObject, InventoryRecord
from tenantry.kube.model.objects import API_BINDING, WORKSPACE, ApiResource, Object, ObjectRef, get_nested
from tenantry.kube.model.operations import Create
from tenantry.kube.plan.context import ObjectSets, PlanContext
from tenantry.kube.plan.dry_run import DryRunner
from tenantry.kube.plan.planner import ObjectSetPlan, plan_object_sets
from tenantry.kube.plan.resolve import ResourceResolver

# kcp identifies another workspace's service account by an ID that it assigns when it creates the workspace.
ID_PLACEHOLDER_PATTERN = re.compile(r"(?<=^system:kcp:serviceaccount:)<id of ([^>]+)>")


@dataclass
class ClusterPlan(ObjectSetPlan):
    """Changes with a `workspace_path` are for display. An update replans each workspace before its apply."""

    # All three are keyed by workspace path.
    changed_workspaces: dict[str, Declaration] = field(default_factory=dict)
    workspace_objects: dict[str, list[Object]] = field(default_factory=dict)  # all declared objects
    addresses: dict[str, dict[str, str]] = field(default_factory=dict)  # ready workspaces only


def format_cross_workspace_account(path: str, namespace: str, name: str) -> str:
    """Return the user name of ServiceAccount `namespace`/`name`, with a placeholder for the ID of `path`."""
    return f"system:kcp:serviceaccount:<id of {path}>:{namespace}:{name}"


async def plan_cluster(
    client: Client, discovery: Discovery, sets: ObjectSets, *, preview: bool
) -> dict[str, ClusterPlan]:
    """Return the plan for each of `sets`, including its workspaces. See `plan_object_sets` for `preview`."""
    plans = await plan_object_sets(client, discovery, sets, preview=preview)
    cluster_plans = {set_name: ClusterPlan(**vars(plan)) for set_name, plan in plans.items()}
    for set_name, (declaration, record) in sets.items():
        await _add_workspace_plans(client, discovery, declaration, record, cluster_plans[set_name], preview)
    return cluster_plans


async def plan_workspace(
    workspace_client: WorkspaceClient,
    discovery: Discovery,
    declaration: Declaration,
    record: InventoryRecord,
    *,
    preview: bool,
) -> ObjectSetPlan:
    """Return the plan for `declaration` in the workspace of `workspace_client`.

    Only that workspace's entries of `record` are used. See `plan_object_sets` for `preview`.
    """
    prefix = f"{workspace_client.path}|"
    last_applied = {
        key.removeprefix(prefix): entry
        for key, entry in record.last_applied.items()
        if key.startswith(prefix)
    }
    sets = {"": (declaration, replace(record, last_applied=last_applied))}
    return (await plan_object_sets(workspace_client.client, discovery, sets, preview=preview))[""]


def resolve_workspace_ids(
    declaration: Declaration, clients_by_path: Mapping[str, WorkspaceClient], *, drop_unresolved: bool = False
) -> Declaration:
    """Return `declaration` with the workspace IDs from `clients_by_path` in its ClusterRoleBinding subjects.

    With `drop_unresolved`, remove the subjects that still contain a placeholder.
    """

    def get_workspace_id(match: re.Match[str]) -> str:
        return (
            str(clients_by_path[match[1]].workspace["spec"]["cluster"])
            if match[1] in clients_by_path
            else match[0]
        )

    def resolve_subjects(declared: DeclaredObject) -> DeclaredObject:
        subjects = declared.body.get("subjects") if declared.body["kind"] == "ClusterRoleBinding" else None
        if not isinstance(subjects, list) or not all(
            ID_PLACEHOLDER_PATTERN.search(str(get_nested(subject, "name"))) for subject in subjects
        ):
            return declared
        resolved = (
            subject | {"name": ID_PLACEHOLDER_PATTERN.sub(get_workspace_id, subject["name"])}
            for subject in subjects
        )
        filtered = (
            subject
            for subject in resolved
            if not (drop_unresolved and ID_PLACEHOLDER_PATTERN.search(subject["name"]))
        )
        return replace(
            declared, body=declared.body | {"subjects": sorted(filtered, key=lambda subject: subject["name"])}
        )

    return replace(declaration, objects=[resolve_subjects(declared) for declared in declaration.objects])


def list_unserved_objects(declaration: Declaration, discovery: Discovery) -> list[DeclaredObject]:
    """Return the objects of `declaration` whose kind is neither in `discovery` nor in a declared CRD."""
    known_kinds = ResourceResolver(discovery, declaration.objects).resources_by_kind
    return [
        declared
        for declared in declaration.objects
        if ObjectRef.from_object(declared.body).group_kind not in known_kinds
    ]


async def _add_workspace_plans(
    client: Client,
    discovery: Discovery,
    root_declaration: Declaration,
    record: InventoryRecord,
    cluster_plan: ClusterPlan,
    preview: bool,
) -> None:
    declarations = dict(root_declaration.workspace_declarations)
    clients_by_path = {"": WorkspaceClient(client)}
    await workspaces.connect_workspaces(clients_by_path, declarations)
    cluster_plan.addresses = workspaces.get_workspace_addresses(clients_by_path)
    cluster_plan.workspace_objects = {
        path: [declared.body for declared in declaration.objects]
        for path, declaration in declarations.items()
    }

    async def add_workspace_plan(path: str) -> None:
        declaration = resolve_workspace_ids(declarations[path], clients_by_path)
        declaration = replace(declaration, is_reconcile=root_declaration.is_reconcile)
        if workspace_client := clients_by_path.get(path):
            async with workspace_client.translate_api_errors():
                changes = await _plan_ready_workspace(
                    workspace_client, declaration, record, cluster_plan, preview
                )
        else:
            changes = await _plan_unready_workspace(client, discovery, declaration, path)
            cluster_plan.kinds |= record.kinds
            cluster_plan.namespaces |= record.namespaces
        cluster_plan.kinds |= {change.ref.group_kind for change in changes if change.action is Action.CREATE}
        cluster_plan.namespaces |= {
            change.ref.namespace for change in changes if change.action is Action.CREATE
        } - {""}
        if workspace_client or path in new_paths:
            cluster_plan.changes += [replace(change, workspace_path=path) for change in changes]
        else:
            cluster_plan.notes.append(
                f"workspace {path} cannot be read now. The update plans it once it is ready"
            )
        if changes:
            cluster_plan.changed_workspaces[path] = declarations[path]

    planned_paths, new_paths = set[str](), set[str]()
    while True:
        retained_paths = _get_workspace_paths(cluster_plan, Action.ORPHAN) - declarations.keys()
        await workspaces.connect_workspaces(clients_by_path, retained_paths)
        declarations |= dict.fromkeys(
            retained_paths & clients_by_path.keys(),
            Declaration(timeout=root_declaration.timeout, is_retained=True),
        )
        if not (pending_levels := workspaces.group_by_depth(declarations.keys() - planned_paths)):
            break
        new_paths |= _get_workspace_paths(cluster_plan, Action.CREATE)
        await gather_all_errors(map(add_workspace_plan, pending_levels[0]))
        planned_paths.update(pending_levels[0])
    cluster_plan.changes.sort(key=lambda change: (change.workspace_path, change.ref))
    if declarations.keys() & new_paths:
        cluster_plan.notes.append(
            "for a workspace that does not exist yet, dry runs can check only built-in kinds"
        )


def _get_workspace_paths(plan: ObjectSetPlan, action: Action) -> set[str]:
    workspace_changes = (change for change in plan.changes if change.ref.group_kind == WORKSPACE)
    return {
        workspaces.join_workspace_path(change.workspace_path, change.ref.name)
        for change in workspace_changes
        if change.action is action
    }


async def _plan_ready_workspace(
    workspace_client: WorkspaceClient,
    declaration: Declaration,
    record: InventoryRecord,
    cluster_plan: ObjectSetPlan,
    preview: bool,
) -> list[Change]:
    discovery = await discover_resources(workspace_client.client)
    unserved_objects = list_unserved_objects(declaration, discovery) if _has_api_binding(declaration) else []
    served_declaration = replace(
        declaration,
        objects=[declared for declared in declaration.objects if declared not in unserved_objects],
    )
    plan = await plan_workspace(workspace_client, discovery, served_declaration, record, preview=preview)
    if unserved_objects and not any(change.ref.group_kind == API_BINDING for change in plan.changes):
        # This call raises an error that names the unserved kinds.
        await plan_workspace(workspace_client, discovery, declaration, record, preview=preview)
    cluster_plan.kinds |= plan.kinds
    cluster_plan.namespaces |= plan.namespaces
    cluster_plan.notes += [note for note in plan.notes if note not in cluster_plan.notes]
    return plan.changes + list(map(_build_unvalidated_create, unserved_objects))


async def _plan_unready_workspace(
    client: Client, discovery: Discovery, declaration: Declaration, path: str
) -> list[Change]:
    """Return creates for `declaration`, dry-run in the workspace of `client` because `path` is not ready."""
    unserved_objects = list_unserved_objects(declaration, discovery)
    served_declaration = replace(
        declaration,
        objects=[declared for declared in declaration.objects if declared not in unserved_objects],
    )
    context = PlanContext(discovery, {"": (served_declaration, InventoryRecord())})
    cluster = f"{client.cluster}, workspace {path}"
    raise_cluster_errors(cluster, context.resolve_objects())
    dry_runner = DryRunner(client, context, context.desired, context.desired)
    served_objects = (
        desired
        for desired in context.desired.values()
        if desired.ref.group_kind in discovery.resources_by_kind
    )
    try:
        await gather_all_errors(
            dry_runner.check_in_substitute_namespace(desired)
            for desired in served_objects
            if desired.ref.group_kind not in context.resolver.crds
        )
    except AggregateError as error:
        messages = sorted({member.format_for_cluster(client.cluster) for member in error.errors})
        raise AggregateError("\n".join(messages), error.errors, cluster=cluster) from None
    creates = (
        Change(Create(desired.create_body, desired.digest), desired.api, desired.ref)
        for desired in context.desired.values()
    )
    return [*creates, *map(_build_unvalidated_create, unserved_objects)]


def _has_api_binding(declaration: Declaration) -> bool:
    return any(
        ObjectRef.from_object(declared.body).group_kind == API_BINDING for declared in declaration.objects
    )


def _build_unvalidated_create(declared: DeclaredObject) -> Change:
    """Return a create for `declared`. The scope of its kind is not known yet, so assume it is namespaced."""
    ref = ObjectRef.from_object(declared.body)
    ref = ref._replace(namespace=ref.namespace or declared.options.namespace)
    create = Create(declared.body, ownership.compute_digest(ref, declared.body))
    return Change(
        create, ApiResource(ref.group, "", ref.kind, "", True), ref, reason="once its kind is served"
    )

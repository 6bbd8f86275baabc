"""Rejects a changed app key that would delete the data in the app's workspaces."""

from components.market_network.network import APPLICATION_LABEL, KIND_LABEL
from tenantry.errors import TenantryError
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model.change import Action
from tenantry.kube.model.objects import NAMESPACE, PVC, SECRET, WORKSPACE, get_labels
from tenantry.kube.plan.planner import ObjectSetPlan

DATA_KINDS = (PVC[1], SECRET[1])


def reject_app_rename(plan: ObjectSetPlan, config_path: str) -> None:
    """Raise if `plan` adds an app and removes one of the same kind that has a PVC or a Secret.

    The error names the added app under `config_path`.
    """
    workspace_changes = [change for change in plan.changes if change.ref.group_kind in (NAMESPACE, WORKSPACE)]
    created_refs = (
        change.ref
        for change in workspace_changes
        if change.action is Action.CREATE and not change.workspace_path
    )
    added_app_by_kind = {
        labels[KIND_LABEL]: labels[APPLICATION_LABEL]
        for ref in created_refs
        if KIND_LABEL in (labels := get_labels(plan.objects[ref]))
    }
    for change in (change for change in workspace_changes if change.action is Action.RETIRE):
        # On kcp, the component workspace is nested in the workspace that is named for the app.
        workspace = plan.owned_objects.get(change.ref._replace(name=change.workspace_path or change.ref.name))
        old_labels = get_labels(workspace) if workspace else {}
        data_objects = [f"{kind} {name}" for kind, name in change.contents if kind in DATA_KINDS]
        if data_objects and (new_app := added_app_by_kind.get(old_labels.get(KIND_LABEL, ""))):
            old_app = old_labels[APPLICATION_LABEL]
            raise TenantryError(
                f"tenantry:{config_path}.apps.{new_app} looks like app {old_app} under a new key. "
                f"Workspaces are named for the key, so that would delete {format_names(data_objects)}. "
                f"Restore the key, or remove {old_app} in a separate update."
            )

"""Tells the field managers that deploy objects from controllers and from commands that edit single fields."""

import re

from tenantry.kube.model.objects import Object, get_nested
from tenantry.kube.model.ownership import FIELD_MANAGER, is_own_apply_entry

LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
# It has Tenantry's fields during a client-side update, and afterwards only if that was interrupted.
UPDATE_MANAGER = f"{FIELD_MANAGER}-update"
DEPLOYMENT_TOOL_PATTERN = re.compile(
    r"kubectl(-client-side-apply|-last-applied)?|helm|(helm|kustomize)-controller"
    r"|argocd-(application-)?controller|argocd-server|fleetagent|kapp|kluctl|tanka|werf"
    r"|pulumi-(resource-)?kubernetes.*|Terraform|terraform-provider-.*|HashiCorp"
)
# These own an object's defaults too, but record nothing that a later deployment would prune.
CREATOR_MANAGERS = ("kubectl-create", "kubectl-replace", "before-first-apply")


def list_entries(live: Object) -> list[Object]:
    """Return the managedFields entries of `live`."""
    return live["metadata"].get("managedFields") or []


def list_previous_managers(live: Object, *, is_adoption: bool) -> list[str]:
    """Return the managers that have deployed or created `live`, whose entries Tenantry takes over.

    Unless `is_adoption`, that excludes any that has written after Tenantry's last apply.
    """
    own_time = next((entry.get("time") for entry in list_entries(live) if is_own_apply_entry(entry)), None)
    return sorted(
        {
            entry["manager"]
            for entry in list_entries(live)
            if (is_deployment_entry(entry) or entry.get("manager") in CREATOR_MANAGERS)
            and not entry.get("subresource")
            and (is_adoption or not own_time or entry.get("time", "") <= own_time)
        }
    )


def is_deployment_entry(entry: Object) -> bool:
    """Return whether the managedFields `entry` is that of another deployment tool.

    As for `kubectl apply --server-side`, that includes any manager of the last applied configuration.
    """
    annotations = get_nested(entry, "fieldsV1", "f:metadata", "f:annotations") or ()
    is_tool = DEPLOYMENT_TOOL_PATTERN.fullmatch(entry.get("manager", ""))
    return bool(is_tool) or f"f:{LAST_APPLIED_ANNOTATION}" in annotations


def is_own_entry(entry: Object) -> bool:
    """Return whether the managedFields `entry` has fields that Tenantry declared."""
    return is_own_apply_entry(entry) or entry.get("manager") == UPDATE_MANAGER


def has_interrupted_update(live: Object) -> bool:
    """Return whether a client-side update of `live` has not finished."""
    return any(entry.get("manager") == UPDATE_MANAGER for entry in list_entries(live))

"""The order in which kinds are applied. They are retired in the reverse order."""

from collections.abc import Iterable
from enum import IntEnum

from tenantry.kube.model.change import Change, OperationT
from tenantry.kube.model.objects import API_BINDING, CRD, NAMESPACE, SECRET, WORKSPACE, GroupKind
from tenantry.kube.model.operations import Write

TOKEN_SECRET_TYPE = "kubernetes.io/service-account-token"


class Stage(IntEnum):
    PREREQUISITES = 0  # awaited before the other stages, whose objects depend on them
    CONFIGURATION = 1
    BINDINGS = 2
    WORKLOADS = 3
    CUSTOM_RESOURCES = 4
    API_EXTENSIONS = 5  # last, or they would intercept requests for their own backends


BUILT_IN_GROUPS = frozenset({"", "apps", "autoscaling", "batch", "policy"}) | {
    f"{name}.k8s.io"
    for name in (
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    )
}
WORKLOAD_KINDS = frozenset(
    {("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")}
    | {("batch", "Job"), ("batch", "CronJob"), ("", "Pod"), ("", "ReplicationController")}
)


def get_stage(kind: GroupKind) -> Stage:
    """Return the stage in which objects of `kind` are applied."""
    group, name = kind
    if kind in (CRD, NAMESPACE, WORKSPACE, API_BINDING):
        return Stage.PREREQUISITES
    if group not in BUILT_IN_GROUPS:
        return Stage.CUSTOM_RESOURCES
    if group in ("admissionregistration.k8s.io", "apiregistration.k8s.io"):
        return Stage.API_EXTENSIONS
    if kind in WORKLOAD_KINDS or group == "autoscaling":
        return Stage.WORKLOADS
    if name in ("RoleBinding", "ClusterRoleBinding", "PersistentVolumeClaim", "Ingress"):
        return Stage.BINDINGS
    return Stage.CONFIGURATION


def get_change_stage(change: Change) -> Stage:
    """Return the stage of `change`. Kubernetes deletes a token Secret that precedes its ServiceAccount."""
    is_token = isinstance(change.operation, Write) and change.operation.body.get("type") == TOKEN_SECRET_TYPE
    return (
        Stage.BINDINGS if is_token and change.ref.group_kind == SECRET else get_stage(change.ref.group_kind)
    )


def group_by_stage(changes: Iterable[Change[OperationT]]) -> dict[Stage, list[Change[OperationT]]]:
    """Return `changes` grouped by stage, in apply order, without empty stages."""
    changes_by_stage: dict[Stage, list[Change[OperationT]]] = {stage: [] for stage in Stage}
    for change in changes:
        changes_by_stage[get_change_stage(change)].append(change)
    return {stage: batch for stage, batch in changes_by_stage.items() if batch}

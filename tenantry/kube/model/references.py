"""Reads the other objects that a manifest refers to. The manifest need not be valid."""

from collections.abc import Iterator
from typing import Any

from tenantry.kube.model.objects import RBAC_GROUP, SECRET, Object, ObjectRef, get_annotations, get_nested
from tenantry.kube.model.stages import WORKLOAD_KINDS

TEMPLATE_PATH_BY_KIND = {
    "Pod": (),
    "PodTemplate": ("template",),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
TOKEN_ACCOUNT_ANNOTATION = "kubernetes.io/service-account.name"
# For each key of a pod spec whose value is a map, the kind that it refers to and the fields with the name.
REFERENCE_BY_POD_KEY = {
    "configMap": ("ConfigMap", "name"),
    "configMapRef": ("ConfigMap", "name"),
    "configMapKeyRef": ("ConfigMap", "name"),
    "secret": ("Secret", "secretName", "name"),
    "secretRef": ("Secret", "name"),
    "secretKeyRef": ("Secret", "name"),
    "imagePullSecrets": ("Secret", "name"),
    "persistentVolumeClaim": ("PersistentVolumeClaim", "claimName"),
}


def list_maps(value: Any) -> list[Object]:
    """Return the maps in the list `value`, or none if it is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_pod_template(ref: ObjectRef, body: Object) -> Object:
    """Return the pod template of `body`, the manifest of `ref`, or an empty dict if it is not a workload."""
    path = TEMPLATE_PATH_BY_KIND.get(ref.kind, ("spec", "template"))
    template = get_nested(body, *path) if ref.group_kind in WORKLOAD_KINDS else None
    return template if isinstance(template, dict) else {}


def get_token_account(ref: ObjectRef, body: Object) -> ObjectRef | None:
    """Return the ServiceAccount that `body`, the manifest of `ref`, is a token Secret for, or None."""
    name = get_annotations(body).get(TOKEN_ACCOUNT_ANNOTATION) if ref.group_kind == SECRET else None
    return ObjectRef("", "ServiceAccount", ref.namespace, name) if name else None


def list_pod_references(namespace: str, template: Object) -> Iterator[ObjectRef]:
    """Yield the objects without which the pods of `template` do not start in `namespace`."""
    spec = template.get("spec")
    yield ObjectRef("", "ServiceAccount", namespace, str(get_nested(spec, "serviceAccountName") or "default"))
    if name := get_nested(spec, "priorityClassName"):
        yield ObjectRef("scheduling.k8s.io", "PriorityClass", "", str(name))
    if name := get_nested(spec, "runtimeClassName"):
        yield ObjectRef("node.k8s.io", "RuntimeClass", "", str(name))
    pending: list[tuple[str, Any]] = [("", spec)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, list):
            pending += ((key, item) for item in value)
        elif isinstance(value, dict) and key in REFERENCE_BY_POD_KEY:
            kind, *fields = REFERENCE_BY_POD_KEY[key]
            yield from (
                ObjectRef("", kind, namespace, str(value[field])) for field in fields if field in value
            )
        elif isinstance(value, dict):
            pending += value.items()


def get_bound_role(ref: ObjectRef, body: Object) -> ObjectRef:
    """Return the role that `body`, the manifest of the binding `ref`, grants."""
    kind, name = (str(get_nested(body, "roleRef", field)) for field in ("kind", "name"))
    return ObjectRef(RBAC_GROUP, kind, ref.namespace if kind == "Role" else "", name)


def list_bound_accounts(ref: ObjectRef, body: Object) -> list[ObjectRef]:
    """Return the ServiceAccounts among the subjects of `body`, the manifest of the binding `ref`."""
    return [
        ObjectRef(
            "", "ServiceAccount", str(subject.get("namespace") or ref.namespace), str(subject.get("name"))
        )
        for subject in list_maps(body.get("subjects"))
        if subject.get("kind") == "ServiceAccount"
    ]

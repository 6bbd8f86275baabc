"""Object references, API resources and metadata accessors."""

from typing import Any, NamedTuple
from urllib.parse import quote

Object = dict[str, Any]
GroupKind = tuple[str, str]

RBAC_GROUP = "rbac.authorization.k8s.io"
HOOK_ANNOTATION = "helm.sh/hook"
IDENTITY_FIELDS = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
NAMESPACE = ("", "Namespace")
SECRET = ("", "Secret")
PVC = ("", "PersistentVolumeClaim")
STATEFUL_SET = ("apps", "StatefulSet")
SERVICE = ("", "Service")
JOB = ("batch", "Job")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
WORKSPACE = ("tenancy.kcp.io", "Workspace")
API_BINDING = ("apis.kcp.io", "APIBinding")


class ObjectRef(NamedTuple):
    """An object's identity within a cluster. It has no version, as one object is served at several."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def from_object(cls, obj: Object) -> "ObjectRef":
        """Return the ref of `obj`, from its apiVersion, kind and metadata."""
        metadata = obj["metadata"]
        return cls(
            obj["apiVersion"].rpartition("/")[0], obj["kind"], metadata.get("namespace", ""), metadata["name"]
        )

    @property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def key(self) -> str:
        return "/".join(self)

    def to_json(self) -> dict[str, str]:
        """Return the form that the exported plan and the policies' inputs have."""
        return {"group": self.group, "kind": self.kind, "namespace": self.namespace, "name": self.name}

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"


class ApiResource(NamedTuple):
    """A kind at one API version, as a cluster serves it."""

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool = False

    @property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def build_path(self, namespace: str = "", name: str = "") -> str:
        """Return the URL path of the object `name` in `namespace`, or of the collection without `name`."""
        root = "/apis" if self.group else "/api"
        namespace_segment = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        name_segment = f"/{quote(name, safe='')}" if name else ""
        return f"{root}/{self.api_version}{namespace_segment}/{self.plural}{name_segment}"

    def get_ref(self, obj: Object) -> ObjectRef:
        """Return the ref of `obj`, an object of this resource."""
        metadata = obj["metadata"]
        return ObjectRef(self.group, self.kind, metadata.get("namespace", ""), metadata["name"])


PODS = ApiResource("", "v1", "Pod", "pods", True)
SECRETS = ApiResource("", "v1", "Secret", "secrets", True)
PVCS = ApiResource("", "v1", PVC[1], "persistentvolumeclaims", True, True)
NAMESPACES = ApiResource("", "v1", "Namespace", "namespaces", False, True)
WORKSPACES = ApiResource(WORKSPACE[0], "v1alpha1", WORKSPACE[1], "workspaces", False, True)


def format_group_kind(kind: GroupKind) -> str:
    """Return `kind` in kubectl's syntax: `Deployment.apps`, `ConfigMap`."""
    return f"{kind[1]}.{kind[0]}".rstrip(".")


def parse_group_kind(name: str) -> GroupKind:
    """Return the group and kind in `name`, such as `Deployment.apps`."""
    kind, _, group = name.partition(".")
    return group, kind


def get_nested(value: Any, *path: str) -> Any:
    """Return the field of `value` at `path`, or None if it is missing or a parent is not a map."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def get_labels(obj: Object) -> dict[str, str]:
    """Return the labels of `obj`, or an empty dict."""
    return obj["metadata"].get("labels") or {}


def get_annotations(obj: Object) -> dict[str, str]:
    """Return the annotations of `obj`, or an empty dict."""
    return obj["metadata"].get("annotations") or {}


def is_terminating(obj: Object) -> bool:
    """Return whether `obj` has a deletionTimestamp."""
    return bool(obj["metadata"].get("deletionTimestamp"))


def get_condition(obj: Object, condition_type: str) -> Object:
    """Return the status condition of `obj` whose type is `condition_type`, or an empty dict."""
    conditions = get_nested(obj, "status", "conditions")
    return (
        next((c for c in conditions if get_nested(c, "type") == condition_type), {})
        if isinstance(conditions, list)
        else {}
    )


def with_metadata(obj: Object, **fields: Any) -> Object:
    """Return a shallow copy of `obj` with `fields` set in its metadata."""
    return {**obj, "metadata": {**obj.get("metadata", {}), **fields}}


def build_policy_input(kind: str, name: str, spec: Object) -> Object:
    """Return an object with `kind`, `name` and `spec` that describes a component to policies.

    It is never applied.
    """
    return {"apiVersion": "tenantry/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}

"""Generates benchmark objects. A tenant is one Namespace with nine objects in it."""

from collections.abc import Iterator

from tenantry.kube.model.objects import RBAC_GROUP, ApiResource, Object, ObjectRef

OBJECTS_PER_TENANT = 10


def build_tenant_objects(namespace: str, *, workloads: bool) -> Iterator[Object]:
    """Yield the objects of the tenant `namespace`.

    If `workloads` is true, they include a Service and a Deployment, whose controller Tenantry waits for.
    """

    def build_object(api_version: str, kind: str, name: str, **fields: object) -> Object:
        metadata = {"name": name, "namespace": namespace, "labels": {"tenant": namespace}}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    container = {
        "name": "web",
        "image": "example.com/web:1.0",
        "ports": [{"containerPort": 8080}],
        "env": [{"name": "TENANT", "value": namespace}],
        "resources": {"requests": {"cpu": 0.1, "memory": "64Mi"}},
    }
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    settings = {f"setting-{index}": f"value {index} of {namespace}" for index in range(8)}
    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    yield build_object("v1", "ServiceAccount", "web")
    yield build_object("v1", "ConfigMap", "settings", data=settings)
    yield build_object("v1", "Secret", "token", stringData={"token": f"token of {namespace}"})
    yield build_object(
        "v1", "LimitRange", "defaults", spec={"limits": [{"type": "Container", "default": {"cpu": "1"}}]}
    )
    yield build_object("networking.k8s.io/v1", "NetworkPolicy", "isolate", spec={"podSelector": {}})
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]
    yield build_object(f"{RBAC_GROUP}/v1", "Role", "reader", rules=rules)
    role = {"apiGroup": RBAC_GROUP, "kind": "Role", "name": "reader"}
    subjects = [{"kind": "ServiceAccount", "name": "web", "namespace": namespace}]
    yield build_object(f"{RBAC_GROUP}/v1", "RoleBinding", "reader", roleRef=role, subjects=subjects)
    if not workloads:
        yield build_object("v1", "ConfigMap", "config-file", data={"web.conf": "\n".join(settings.values())})
        yield build_object("v1", "ServiceAccount", "deployer", automountServiceAccountToken=False)
        return
    yield build_object("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    # Zero replicas, as kubectl does not wait for pods. Tenantry still waits for `observedGeneration`.
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    yield build_object("apps/v1", "Deployment", "web", spec=spec)


def build_tenants(prefix: str, object_count: int, *, workloads: bool) -> list[Object]:
    """Return `object_count` objects in Namespaces named with `prefix`. `workloads` applies to each tenant."""
    namespaces = (f"{prefix}-tenant-{index}" for index in range(object_count // OBJECTS_PER_TENANT))
    return [body for namespace in namespaces for body in build_tenant_objects(namespace, workloads=workloads)]


def build_large_crd(index: int) -> Object:
    """Return a CRD with about 100 KB of schema, in an API group that is unique to `index`."""

    def build_schema(depth: int) -> Object:
        description = {"description": f"What this sets at depth {depth}, in a sentence or two. " * 2}
        children = (
            {
                "type": "object",
                "properties": {f"field{field_index}": build_schema(depth - 1) for field_index in range(8)},
            }
            if depth
            else {}
        )
        return {"type": "string"} | description | children

    group, schema = f"g{index}.example.com", {"type": "object", "properties": {"spec": build_schema(3)}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [version],
    }
    metadata = {"name": f"things.{group}"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


def get_object_path(body: Object) -> str:
    """Return the URL path of `body`, with a guessed plural, for peers that do not use API discovery."""
    ref, version = ObjectRef.from_object(body), body["apiVersion"].rpartition("/")[2]
    plural = f"{ref.kind.lower()}s".replace("ys", "ies")
    return ApiResource(ref.group, version, ref.kind, plural, bool(ref.namespace)).build_path(
        ref.namespace, ref.name
    )

"""Builds minimal Kubernetes objects, and polls for conditions."""

import time

import psutil


def build_object(api_version, kind, name, namespace=None, metadata=None, **fields):
    object_metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": object_metadata, **fields}


def build_namespace(name):
    return build_object("v1", "Namespace", name)


def build_config_map(name, namespace, metadata=None, **data):
    return build_object("v1", "ConfigMap", name, namespace, metadata, data=data or {"key": "value"})


def build_pod_template(app, image="web:1", restart_policy="Always", **container):
    containers = [{"name": "main", "image": image, **container}]
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": containers, "restartPolicy": restart_policy},
    }


def build_workload(kind, name, namespace, image="web:1", app=None, container=None, **spec):
    template = build_pod_template(app or name, image, **(container or {}))
    spec = {"selector": {"matchLabels": {"app": app or name}}, "template": template, **spec}
    return build_object("apps/v1", kind, name, namespace, spec=spec)


def build_deployment(name, namespace, **options):
    return build_workload("Deployment", name, namespace, **options)


def build_job(name, namespace, image="task:1", **spec):
    return build_object(
        "batch/v1",
        "Job",
        name,
        namespace,
        spec={"template": build_pod_template(name, image, "Never"), **spec},
    )


def build_claim(name, namespace, access_mode="ReadWriteOnce", **spec):
    spec = {"accessModes": [access_mode], "resources": {"requests": {"storage": "1Gi"}}, **spec}
    return build_object("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def build_crd(group, spec_schema=None, status=False):
    open_schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": {"spec": spec_schema or open_schema, "status": open_schema}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    if status:
        version["subresources"] = {"status": {}}
    names = {"kind": "Widget", "plural": "widgets"}
    spec = {"group": f"{group}.example.com", "scope": "Namespaced", "names": names, "versions": [version]}
    return build_object(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}.example.com", spec=spec
    )


def build_widget(group, name, namespace, **spec):
    return build_object(f"{group}.example.com/v1", "Widget", name, namespace, spec=spec)


def wait_until(predicate, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.1)
    return result


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def build_market_crd(kind, plural, group="socialweb.computer", scope="Namespaced"):
    definition = build_crd("")
    definition["metadata"]["name"] = f"{plural}.{group}"
    definition["spec"] |= {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
    definition["spec"]["versions"][0]["name"] = "v1alpha1"
    return definition


def build_market_object(kind, name, namespace=None, metadata=None, group="socialweb.computer"):
    return build_object(f"{group}/v1alpha1", kind, name, namespace, metadata, spec={"mode": "localRepo"})


def build_quota(pods=20):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": pods}}}


def build_tenant_namespace(name, label, **annotations):
    return build_object(
        "v1", "Namespace", name, metadata={"labels": {label: "x"}, "annotations": annotations}
    )

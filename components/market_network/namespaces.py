"""Declares a network on plain Kubernetes, where an app's two workspaces are Namespaces."""

import re
from dataclasses import replace
from hashlib import sha256

import msgspec

from components.market_network.network import COMPONENT_WORKSPACE, Network
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.kube.model.objects import with_metadata
from tenantry.kube.model.purge_rule import PurgeRule

MAX_NAMESPACE_LENGTH = 63


def get_namespace_names(network: str, app: str) -> tuple[str, str]:
    """Return the app Namespace and the component Namespace of `app` in `network`. This format is stored."""
    return _join_names(network, app), _join_names(network, app, COMPONENT_WORKSPACE)


def _join_names(*names: str) -> str:
    """Return a Namespace name that is unique to `names`.

    The separator is `--` if no name contains it and the result is short enough. Otherwise the name ends in
    `---` and a hash. Only that form contains `---`, so the two forms cannot collide.
    """
    joined_name = "--".join(names)
    if len(joined_name) <= MAX_NAMESPACE_LENGTH and not any("--" in name for name in names):
        return joined_name
    readable_prefix = re.sub("-+", "-", joined_name)[: MAX_NAMESPACE_LENGTH - 23].rstrip("-")
    return f"{readable_prefix}---{sha256(':'.join(names).encode()).hexdigest()[:20]}"


def declare_namespaces(network: Network) -> Declaration:
    """Return the Namespaces, peer RBAC, app objects and purge rules of `network`."""
    namespaces_by_app = {app: get_namespace_names(network.name, app) for app in network.spec.apps}
    readers = {
        app: {"kind": "ServiceAccount", "name": network.spec.reader, "namespace": component_namespace}
        for app, (_, component_namespace) in namespaces_by_app.items()
    }
    objects: list[DeclaredObject] = []
    purge_rules: list[PurgeRule] = []
    for app, (app_namespace, component_namespace) in namespaces_by_app.items():
        subjects = sorted(
            (readers[peer] for peer in network.list_peers(app)), key=lambda subject: subject["namespace"]
        )
        for name in (app_namespace, component_namespace):
            namespace = {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": network.build_metadata(app, name),
            }
            objects += network.declare_network_objects(
                app, name, namespace, *network.build_peer_rbac("Role", subjects)
            )
        options = msgspec.structs.replace(
            network.build_apply_options(app, component_namespace), is_confined=True
        )
        objects += map(_remap_default_namespace, network.declare_contents(app, options))
        purge_rules += network.build_purge_rules(app, app_namespace, component_namespace)
    return Declaration(objects, purge_rules=purge_rules, timeout=network.spec.retire_timeout)


def _remap_default_namespace(declared: DeclaredObject) -> DeclaredObject:
    """Replace the namespace `default` in `declared` with the app's component Namespace.

    On kcp each app has its own `default` namespace, so this lets the same manifests work on both.
    """
    body, namespace = declared.body, declared.options.namespace
    if body["metadata"].get("namespace") == "default":
        body = with_metadata(body, namespace=namespace)
    if body["kind"] == "RoleBinding" and isinstance(subjects := body.get("subjects"), list):
        default_account_fields = {"kind": "ServiceAccount", "namespace": "default"}.items()
        remapped_subjects = [
            subject | {"namespace": namespace}
            if isinstance(subject, dict) and default_account_fields <= subject.items()
            else subject
            for subject in subjects
        ]
        body = body | {"subjects": remapped_subjects}
    return replace(declared, body=body)

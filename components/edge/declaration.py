"""Declares the RBAC objects of the edge nodes and their gateway on one cluster."""

from collections.abc import Sequence

from components.edge.access import build_grants, format_grant_changes
from components.edge.certificates import EdgeCertificates, renew_certificates
from components.edge.roles import build_gateway_grants, build_rbac_objects
from components.edge.spec import EdgeSpec
from components.framework.credentials import CredentialIssuer
from components.framework.declare import DeclareContext, DeclareResult
from tenantry.edge.grants import GATEWAY_USER, Grant, pack_grants, unpack_grants
from tenantry.edge.node import NODES_GROUP, USER_PREFIX
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject
from tenantry.kube.model.objects import ApiResource, Object, build_policy_input
from tenantry.kube.plan.resolve import ResourceResolver
from tenantry.update.payload import GrantsPayload

GrantsByNode = dict[str, set[Grant]]


async def declare_edge(
    spec: EdgeSpec, issuer: CredentialIssuer[EdgeCertificates], context: DeclareContext
) -> DeclareResult:
    """Return the roles and bindings for `spec` on the cluster of `context`.

    The result's `details` is the `CredentialsPlan` from `issuer`.
    """
    config_path = issuer.config_path
    credentials = issuer.plan_credentials(
        context, lambda stored: renew_certificates(stored, spec.gateway_url, spec.nodes)
    )
    resolver = ResourceResolver(context.discovery, context.prerequisites)
    apis = [versions[0] for versions in resolver.resources_by_kind.values()]
    bodies, grants, notes = _build_node_roles(spec, apis, config_path)
    nodes = [credentials.desired.get_node_identity(name) for name in spec.nodes]
    bodies += build_rbac_objects(
        GATEWAY_USER, [GATEWAY_USER], build_gateway_grants(nodes, set[Grant]().union(*grants.values()))
    )
    options = ApplyOptions(config_path, adopt=spec.adoption, timeout=spec.timeout)
    uids = [node.uid for node in nodes]
    impersonated = {"users": [node.user for node in nodes], "uids": uids, "groups": [NODES_GROUP]}
    declaration = Declaration(
        [DeclaredObject(body, config_path, options) for body in bodies],
        extra_kinds=issuer.kinds,
        notes=sorted(set(notes)),
        timeout=spec.timeout,
    )
    stored_grants = unpack_grants(context.stored.result.grants if context.stored else "")
    return DeclareResult(
        declaration,
        credentials,
        plan_texts=[
            issuer.format_plan(credentials, _compare_certificates(credentials.stored, credentials.desired)),
            format_grant_changes(context.client.cluster, stored_grants, grants),
        ],
        grants=GrantsPayload(pack_grants(grants), spec.timeout, is_changed=grants != stored_grants),
        generated_values=frozenset() if credentials.stored.ca else frozenset(uids),
        policy_inputs=[
            build_policy_input(
                "EdgeAccess", context.client.cluster, {"gatewayRole": GATEWAY_USER, "actsAs": impersonated}
            )
        ],
    )


def _build_node_roles(
    spec: EdgeSpec, apis: Sequence[ApiResource], config_path: str
) -> tuple[list[Object], GrantsByNode, list[str]]:
    """Return the roles and bindings of all groups and nodes, each node's grants, and notes for the plan."""
    bodies: list[Object] = []
    notes: list[str] = []
    grants_by_node: GrantsByNode = {name: set() for name in spec.nodes}
    nodes_by_group: dict[str, list[str]] = {group: [] for group in spec.groups}
    for name, node in spec.nodes.items():
        for group in set(node.groups):
            nodes_by_group[group].append(name)
    for section, subjects in (("groups", spec.groups), ("nodes", spec.nodes)):
        for name, subject in subjects.items():
            grants = build_grants(subject.access, apis, f"{config_path}.{section}.{name}", notes)
            members = [name] if section == "nodes" else nodes_by_group[name]
            users = [USER_PREFIX + member for member in members]
            bodies += build_rbac_objects(f"tenantry:edge-{section[:-1]}:{name}", users, grants)
            for member in members:
                grants_by_node[member] |= grants
    return bodies, grants_by_node, notes


def _compare_certificates(old: EdgeCertificates, new: EdgeCertificates) -> dict[str, object]:
    changed_nodes = [name for name, key_pair in new.nodes.items() if key_pair != old.nodes.get(name)]
    return {
        "the edge's CA": new.ca != old.ca,
        "the gateway's serving certificate": new.gateway != old.gateway,
        f"a client certificate for each of {format_names(changed_nodes)}": changed_nodes,
    }

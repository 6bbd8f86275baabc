"""Builds the RBAC objects: a role and a binding per namespace for each node, each group and the gateway."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tenantry.edge.filters import FILTERED_KINDS, NODES, SERVICES
from tenantry.edge.grants import Grant
from tenantry.edge.node import NODES_GROUP, NodeIdentity
from tenantry.kube.model.objects import RBAC_GROUP, Object


def build_rbac_objects(name: str, users: Collection[str], grants: Iterable[Grant]) -> Iterator[Object]:
    """Yield a role and a binding called `name` for each namespace in `grants`, bound to `users`.

    Cluster-wide grants yield a ClusterRole. Nothing is yielded if `users` is empty.
    """
    grants_by_namespace: defaultdict[str, list[Grant]] = defaultdict(list)
    for grant in sorted(grants) if users else ():
        grants_by_namespace[grant.namespace].append(grant)
    subjects = [{"apiGroup": RBAC_GROUP, "kind": "User", "name": user} for user in sorted(users)]
    for namespace, namespace_grants in grants_by_namespace.items():
        kind = "Role" if namespace else "ClusterRole"
        common_fields = {
            "apiVersion": f"{RBAC_GROUP}/v1",
            "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        }
        yield common_fields | {"kind": kind, "rules": _build_policy_rules(namespace_grants)}
        role_ref = {"apiGroup": RBAC_GROUP, "kind": kind, "name": name}
        yield common_fields | {"kind": f"{kind}Binding", "roleRef": role_ref, "subjects": subjects}


def build_gateway_grants(nodes: Collection[NodeIdentity], node_grants: Collection[Grant]) -> set[Grant]:
    """Return the grants that the gateway needs to impersonate `nodes` and serve the watches in `node_grants`.

    A resource that nodes watch in several namespaces gets one cluster-wide watch, unless it is Secrets.
    """
    gateway_grants = {Grant("", "users", "", node.user, "impersonate") for node in nodes}
    gateway_grants |= {Grant("authentication.k8s.io", "uids", "", node.uid, "impersonate") for node in nodes}
    gateway_grants |= {Grant("", "groups", "", NODES_GROUP, "impersonate")} if nodes else set()
    watched_namespaces: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for grant in node_grants:
        if grant.verb == "watch" and "/" not in grant.resource:
            watched_namespaces[grant.group, grant.resource].add(grant.namespace)
        if (grant.group, grant.resource) in FILTERED_KINDS:
            watched_namespaces["", SERVICES.resource] = watched_namespaces["", NODES.resource] = {""}
    for (group, resource), namespaces in watched_namespaces.items():
        is_cluster_wide = "" in namespaces or (len(namespaces) > 1 and (group, resource) != ("", "secrets"))
        gateway_grants |= {
            Grant(group, resource, namespace, "", verb)
            for namespace in ([""] if is_cluster_wide else namespaces)
            for verb in ("list", "watch")
        }
    return gateway_grants


def _build_policy_rules(grants: Iterable[Grant]) -> list[Object]:
    verbs_by_object: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for grant in grants:
        verbs_by_object[grant.group, grant.resource, grant.name].append(grant.verb)
    names_by_rule: defaultdict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource, name), verbs in verbs_by_object.items():
        names_by_rule[group, resource, tuple(verbs)].append(name)
    return [
        {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}
        | ({} if "" in resource_names else {"resourceNames": resource_names})
        for (group, resource, verbs), resource_names in names_by_rule.items()
    ]

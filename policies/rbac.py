"""Policy rules against roles and bindings that grant excessive permissions."""

from collections.abc import Iterator
from functools import partial

from policies.rule import Context, Finding, Rule, get_list, iterate_entries
from tenantry.kube.model.objects import RBAC_GROUP, Object, get_nested
from tenantry.kube.model.selectors import matches_terms

CLUSTER_ADMIN_LABELS = {"kubernetes.io/bootstrapping": "rbac-defaults"}
ROLE_KINDS = {(RBAC_GROUP, "Role"), (RBAC_GROUP, "ClusterRole")}
BINDING_KINDS = {(RBAC_GROUP, "RoleBinding"), (RBAC_GROUP, "ClusterRoleBinding")}


def _check_wildcards(role: Object, _context: Context) -> Iterator[Finding]:
    for field_path, rule in iterate_entries(role, "", "rules"):
        for key in ("apiGroups", "resources", "verbs", "nonResourceURLs"):
            if any(str(name).startswith("*") or name == "/*" for name in get_list(rule, key)):
                yield Finding(f"{field_path}.{key}", "has a wildcard", "List the required values")
    for field_path, selector in iterate_entries(role, "", "aggregationRule", "clusterRoleSelectors"):
        match_labels = selector.get("matchLabels")
        terms = (
            [(key, "In", [value]) for key, value in match_labels.items()]
            if isinstance(match_labels, dict)
            else []
        )
        for _, term in iterate_entries(selector, field_path, "matchExpressions"):
            terms.append((str(term.get("key")), str(term.get("operator")), get_list(term, "values")))
        if matches_terms(CLUSTER_ADMIN_LABELS, terms):
            yield Finding(field_path, "aggregates cluster-admin", "Select a custom label")


def _check_cluster_admin(binding: Object, _context: Context) -> Iterator[Finding]:
    if (
        get_nested(binding, "roleRef", "name") == "cluster-admin"
        and get_nested(binding, "roleRef", "kind") != "Role"
    ):
        yield Finding("roleRef.name", "is cluster-admin", "Bind a role with only the required permissions")


def _check_subjects(
    names: tuple[str, ...], message: str, binding: Object, _context: Context
) -> Iterator[Finding]:
    for field_path, subject in iterate_entries(binding, "", "subjects"):
        if subject.get("name") in names:
            yield Finding(f"{field_path}.name", message, "Name the users or groups that need it")


def _check_escalation_verbs(role: Object, context: Context) -> Iterator[Finding]:
    for field_path, rule in iterate_entries(role, "", "rules"):
        for verb in ("escalate", "bind", "impersonate"):
            if verb in get_list(rule, "verbs") and not (
                verb == "impersonate" and _is_node_impersonation(role, rule, context)
            ):
                yield Finding(
                    f"{field_path}.verbs",
                    f"has {verb}, which allows privilege escalation",
                    "Remove that verb",
                )


def _is_node_impersonation(role: Object, rule: Object, context: Context) -> bool:
    """Return whether `role` is the edge gateway's and `rule` impersonates only the declared nodes."""
    for edge_access in context.get_objects_of_kind(("tenantry", "EdgeAccess")).values():
        allowed_names = {resource: set(names) for resource, names in edge_access["spec"]["actsAs"].items()}
        names, resources = get_list(rule, "resourceNames"), get_list(rule, "resources")
        if role["metadata"]["name"] == edge_access["spec"]["gatewayRole"] and names:
            return all(
                str(name) in allowed_names.get(str(resource), ()) for resource in resources for name in names
            )
    return False


RULES = [
    Rule("rbac-wildcards", "Roles have no wildcards.", "mandatory", _check_wildcards, ROLE_KINDS),
    Rule(
        "rbac-cluster-admin",
        "No subject is bound to cluster-admin.",
        "mandatory",
        _check_cluster_admin,
        BINDING_KINDS,
    ),
    Rule(
        "rbac-system-masters",
        "No binding names system:masters.",
        "mandatory",
        partial(_check_subjects, ("system:masters",), "is system:masters"),
        BINDING_KINDS,
    ),
    Rule(
        "rbac-anonymous",
        "No binding names anonymous or unauthenticated users.",
        "mandatory",
        partial(
            _check_subjects, ("system:anonymous", "system:unauthenticated"), "allows unauthenticated access"
        ),
        BINDING_KINDS,
    ),
    Rule(
        "rbac-escalation",
        "No role has escalate, bind or impersonate.",
        "mandatory",
        _check_escalation_verbs,
        ROLE_KINDS,
    ),
]

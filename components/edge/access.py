"""Converts access specs to grants, and formats grant changes for the plan."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import get_args

from components.edge.spec import AccessSpec, Verb
from tenantry.edge.grants import Grant, Grants
from tenantry.errors import TenantryError
from tenantry.kube.diff.formatting import format_names, format_section
from tenantry.kube.model.objects import ApiResource
from tenantry.kube.model.stages import BUILT_IN_GROUPS

# The subresources that RBAC authorizes. Discovery omits some, and an API extension can add others.
SUBRESOURCES = (
    *("status", "scale", "finalizers", "finalize", "approval", "token", "binding", "eviction", "resize"),
    *("log", "exec", "attach", "portforward", "proxy", "ephemeralcontainers"),
    *("stats", "metrics", "spec", "checkpoint", "configz", "healthz", "pods"),
    *("nodeclient", "selfnodeclient"),
)


def build_grants(
    access: Iterable[AccessSpec], apis: Collection[ApiResource], config_path: str, notes: list[str]
) -> set[Grant]:
    """Return the grants for `access`, resolved against `apis`, and append warnings to `notes`.

    Raise a `TenantryError` that names `config_path` for an ambiguous or unknown resource, or for a namespace
    on a cluster-scoped resource.
    """
    grants = set[Grant]()
    for index, entry in enumerate(access):
        entry_path = f"tenantry:{config_path}.access[{index}]"
        qualified_resource, separator, subresource = entry.resource.partition("/")
        plural, _, group_suffix = qualified_resource.partition(".")
        group = group_suffix or entry.api_group
        served_by_group = {
            api.group: api for api in apis if api.plural == plural and group in (None, api.group)
        }
        if api := served_by_group.get("") or (
            next(iter(served_by_group.values())) if len(served_by_group) == 1 else None
        ):
            if entry.namespace and not api.namespaced:
                raise TenantryError(f"{entry_path}: {plural} are cluster-scoped. Remove `namespace`.")
            group = api.group
        elif served_by_group or group is None or group in BUILT_IN_GROUPS:
            candidates = {f"{api.plural}.{api.group}".rstrip(".") for api in served_by_group.values() or apis}
            reason = (
                "is in several groups" if served_by_group else "is not a resource that the cluster serves"
            )
            raise TenantryError(
                f"{entry_path}: {qualified_resource} {reason}. "
                f"The nearest is {get_close_matches(qualified_resource, candidates, 1, 0)[0]}."
            )
        else:
            notes.append(f"{plural}.{group} is granted, but the cluster does not serve it")
        if subresource and subresource not in SUBRESOURCES and group in BUILT_IN_GROUPS:
            notes.append(f"{entry.resource} is granted, but is not a known subresource: check its spelling")
        grants |= {
            Grant(group, plural + separator + subresource, entry.namespace or "", name, verb)
            for name in entry.names or [""]
            for verb in entry.expanded_verbs
        }
    return grants


def format_grant_changes(cluster: str, old_grants: Grants, new_grants: Grants) -> str:
    """Return the plan section for `cluster` that compares `old_grants` with `new_grants`.

    Nodes that have identical changes are grouped.
    """
    nodes_by_changes: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in sorted({*old_grants, *new_grants}):
        before, after = set(old_grants.get(node, ())), set(new_grants.get(node, ()))
        suffix = (
            " (new)"
            if node not in old_grants
            else " (removed, and locked out)"
            if node not in new_grants
            else ""
        )
        if suffix or before != after:
            nodes_by_changes[
                suffix,
                *_format_grant_lines("+ grant", after - before),
                *_format_grant_lines("- revoke", before - after),
            ].append(node)
    lines = [
        line
        for (suffix, *changes), nodes in nodes_by_changes.items()
        for line in (
            f"node{'s' * (len(nodes) > 1)} {format_names(nodes)}{suffix}",
            *(f"  {change}" for change in changes),
        )
    ]
    return format_section(f"cluster {cluster}: edge access", lines)


def _format_grant_lines(prefix: str, grants: Iterable[Grant]) -> Iterator[str]:
    verbs_by_subject: defaultdict[str, list[str]] = defaultdict(list)
    for grant in sorted(grants):
        verbs_by_subject[grant.description].append(grant.verb)
    for subject, verbs in verbs_by_subject.items():
        yield f"{prefix} {', '.join(sorted(verbs, key=get_args(Verb).index))} {subject}"

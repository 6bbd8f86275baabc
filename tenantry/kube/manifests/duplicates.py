"""Resolves list items with the same key, which client-side apply accepts and server-side apply rejects.

The last item wins, as it does in a container's environment. References to a dropped item are resolved first.
"""

import re
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from tenantry.kube.model.json_values import strip_nulls, walk_values
from tenantry.kube.model.objects import SERVICE, Object, ObjectRef, get_nested
from tenantry.kube.model.references import get_pod_template, list_maps
from tenantry.kube.model.stages import WORKLOAD_KINDS

KeyNames = dict[str, tuple[str, ...]]  # the key fields of each list in one type
POD_KEYS: KeyNames = {
    "volumes": ("name",),
    "imagePullSecrets": ("name",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey", "whenUnsatisfiable"),
}
CONTAINER_KEYS: KeyNames = {
    "env": ("name",),
    "ports": ("containerPort", "protocol"),
    "volumeMounts": ("mountPath",),
}
KINDS_WITH_KEYED_LISTS = WORKLOAD_KINDS | {SERVICE, ("", "ServiceAccount")}


@dataclass
class Deduplication:
    body: Object
    dropped_items: list[str] = field(default_factory=list)  # each with its list and its key
    port_by_dropped_name: dict[str, Any] = field(default_factory=dict)


def deduplicate_lists(body: Object) -> Deduplication | None:
    """Return `body` without the list items that a later one repeats, or None if it has none."""
    ref = ObjectRef.from_object(body)
    if ref.group_kind not in KINDS_WITH_KEYED_LISTS or not any(
        _find_repeated(*item) for item in _list_keyed_lists(ref, body)
    ):
        return None
    result = Deduplication(strip_nulls(body))  # unlike deepcopy, this separates what a YAML alias shares
    for parent, list_name, key_names in _list_keyed_lists(ref, result.body):
        for index in _find_repeated(parent, list_name, key_names):
            items = parent[list_name]
            result.dropped_items.append(f"{list_name}[{items[index][key_names[0]]}]")
            _resolve_references(parent, list_name, index, result)
        if repeated_indexes := _find_repeated(parent, list_name, key_names):
            parent[list_name] = [
                item for index, item in enumerate(parent[list_name]) if index not in repeated_indexes
            ]
    return result


def resolve_target_ports(service: Object, workloads: Iterable[Deduplication]) -> Object:
    """Return `service` with a number for each `targetPort` name that was dropped from one of `workloads`."""
    selector = get_nested(service, "spec", "selector")
    for workload in workloads if isinstance(selector, dict) else ():
        template = get_pod_template(ObjectRef.from_object(workload.body), workload.body)
        if selector.items() <= (get_nested(template, "metadata", "labels") or {}).items():
            service = deepcopy(service)
            _replace_port_names(service, "targetPort", workload.port_by_dropped_name)
    return service


def _list_keyed_lists(ref: ObjectRef, body: Object) -> list[tuple[Any, str, tuple[str, ...]]]:
    if ref.group_kind == SERVICE:
        return [(body.get("spec"), "ports", ("port", "protocol"))]
    if ref.group_kind not in WORKLOAD_KINDS:
        return [(body, "secrets", ("name",))]
    spec = get_pod_template(ref, body).get("spec")
    containers = [*list_maps(get_nested(spec, "containers")), *list_maps(get_nested(spec, "initContainers"))]
    parents = [(spec, POD_KEYS), *((container, CONTAINER_KEYS) for container in containers)]
    return [(parent, name, key_names) for parent, keys in parents for name, key_names in keys.items()]


def _find_repeated(parent: Any, list_name: str, key_names: tuple[str, ...]) -> list[int]:
    """Return the indexes of the items in the list `list_name` of `parent` whose key a later item has."""
    items = get_nested(parent, list_name)
    if (
        not isinstance(items, list)
        or len(items) < 2
        or not all(get_nested(item, key_names[0]) for item in items)
    ):
        return []
    keys = [
        str([item.get(name) or "TCP" for name in key_names]) for item in items
    ]  # only `protocol` is optional
    last_index_by_key = {key: index for index, key in enumerate(keys)}
    return [index for index, key in enumerate(keys) if last_index_by_key[key] != index]


def _resolve_references(parent: Object, list_name: str, index: int, result: Deduplication) -> None:
    """Keep the effect of the item `index` in the list `list_name` of `parent` before it is dropped."""
    dropped, later_items = parent[list_name][index], parent[list_name][index + 1 :]
    if list_name == "env":
        _resolve_variable(parent[list_name], index)
    elif list_name == "hostAliases":
        successor = next(item for item in later_items if item["ip"] == dropped["ip"])
        successor["hostnames"] = [*(dropped.get("hostnames") or ()), *(successor.get("hostnames") or ())]
    elif "containerPort" in dropped and all(item.get("name") != dropped.get("name") for item in later_items):
        result.port_by_dropped_name[str(dropped.get("name"))] = dropped["containerPort"]
        _replace_port_names(parent, "port", result.port_by_dropped_name)


def _resolve_variable(variables: list[Object], index: int) -> None:
    """Make the `$(NAME)` references to item `index` of `variables` independent of its name.

    They get its literal value. An item that has none is kept for them, under another name.
    """
    dropped = variables[index]
    name, alias = dropped["name"], f"{dropped['name']}_SHADOWED_{index}"
    value = f"$({alias})" if "valueFrom" in dropped else str(dropped.get("value") or "")
    pattern = re.compile(rf"\$\$|(\$\({re.escape(str(name))}\))")  # $$ is an escape
    for item in variables[index + 1 :]:
        if isinstance(old := item.get("value"), str):
            item["value"] = pattern.sub(lambda match: value if match[1] else match[0], old)
            if item["value"] != old and "valueFrom" in dropped:
                dropped["name"] = alias
        if item["name"] == name:
            break


def _replace_port_names(value: Object, key: str, port_by_name: dict[str, Any]) -> None:
    for _, nested in walk_values(value):
        if isinstance(name := get_nested(nested, key), str) and name in port_by_name:
            nested[key] = port_by_name[name]

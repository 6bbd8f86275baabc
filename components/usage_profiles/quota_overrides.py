"""The built-in transformer: a Namespace's annotations override the limits of its ResourceQuotas."""

import json
import re
from collections.abc import Callable
from decimal import Decimal

from tenantry.kube.model.objects import Object, get_annotations, get_nested
from tenantry.kube.model.quantity import parse_quantity_value

OVERRIDE_PREFIX = "resourcequota.appuio.io/"
STORAGE_CLASS_DOMAIN = "storageclass.storage.k8s.io"
QUANTITY_PATTERN = re.compile(
    r"\+?([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?"
)
# A ResourceQuota accepts these resource names, and any name with a domain prefix.
COMPUTE_RESOURCE_PATTERN = re.compile(
    r"((requests|limits)\.)?(cpu|memory|ephemeral-storage)|requests\.storage|(requests\.)?hugepages-\w+"
)
OBJECT_COUNT_PATTERN = re.compile(
    r"pods|secrets|configmaps|resourcequotas|replicationcontrollers|persistentvolumeclaims"
    r"|services(\.nodeports|\.loadbalancers)?"
)
DNS_LABEL_PATTERN = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
QUALIFIED_NAME_PATTERN = re.compile(
    rf"(?=.{{,253}}/){DNS_LABEL_PATTERN}(\.{DNS_LABEL_PATTERN})*/[A-Za-z0-9]([\w.-]{{,61}}[A-Za-z0-9])?",
    re.ASCII,
)


def apply_quota_overrides(obj: Object, namespace: Object, warn: Callable[[str], None]) -> None:
    """Set the limits of the ResourceQuota `obj` from annotations on `namespace`, and `warn` of invalid ones.

    The key is `resourcequota.appuio.io/<quota>.<resource>`, with `_` in place of `/`.
    """
    if (obj["apiVersion"], obj["kind"]) != ("v1", "ResourceQuota"):
        return
    for key, annotation_value in sorted(get_annotations(namespace).items()):
        if not key.startswith(OVERRIDE_PREFIX):
            continue
        quota_name, _, resource = key.removeprefix(OVERRIDE_PREFIX).partition(".")
        if not resource:
            warn(f"{key} is ignored because it is not {OVERRIDE_PREFIX}<quota>.<resource>")
        elif quota_name == obj["metadata"]["name"]:
            limits, errors = _parse_limits(resource, annotation_value)
            for error in errors:
                warn(f"{key} is ignored because {error}")
            for name, limit in limits.items():
                obj["spec"] = (obj.get("spec") or {}) | {
                    "hard": (get_nested(obj, "spec", "hard") or {}) | {name: limit}
                }


def _parse_limits(resource: str, annotation_value: str) -> tuple[dict[str, str], list[str]]:
    """Return the valid limits that `annotation_value` sets for `resource`, and the errors of the others."""
    raw_limits = {resource.replace("_", "/"): annotation_value}
    if resource == "storageclasses":
        try:
            raw_limits = {
                name: limit
                for name, limit in json.loads(annotation_value).items()
                if STORAGE_CLASS_DOMAIN in name
            }
        except (ValueError, AttributeError, RecursionError):
            return {}, ["it is not a JSON object"]
    errors = {name: error for name, limit in raw_limits.items() if (error := _validate_limit(name, limit))}
    return {name: limit.strip() for name, limit in raw_limits.items() if name not in errors}, [
        *errors.values()
    ]


def _validate_limit(name: str, limit: object) -> str:
    """Return why `limit` is invalid for `name`, or "". The API server would reject the whole quota for it."""
    if not (
        COMPUTE_RESOURCE_PATTERN.fullmatch(name)
        or OBJECT_COUNT_PATTERN.fullmatch(name)
        or QUALIFIED_NAME_PATTERN.fullmatch(name)
    ):
        return f"a quota cannot limit {name[:80]!r}"
    if not isinstance(limit, str) or not (match := QUANTITY_PATTERN.fullmatch(limit.strip())):
        return f'{repr(limit)[:40]} is not a quantity in quotes, such as "2" or "4Gi"'
    requires_integer = OBJECT_COUNT_PATTERN.fullmatch(name) or (
        "/" in name and not name.startswith("requests.") and "kubernetes.io/" not in name
    )
    return (
        f"{name} must be an integer, not {limit!r}"
        if requires_integer and _parse_capped_quantity(match) % 1
        else ""
    )


def _parse_capped_quantity(quantity: re.Match[str]) -> Decimal:
    return min(parse_quantity_value(quantity[0]), Decimal(2**63))

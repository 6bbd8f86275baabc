"""Fingerprints the result of a chart's `lookup`, to detect that it has changed."""

from hashlib import sha256

import orjson

from tenantry.kube.model import ownership
from tenantry.kube.model.objects import Object, get_nested


def compute_lookup_fingerprint(result: Object | None, release_key: str) -> str:
    """Return a digest of `result`, an object or a list, or "" if it is None.

    The objects of `release_key`, and the metadata that changes with every write, are excluded.
    """
    if result is None:
        return ""
    volatile_metadata = {"resourceVersion": None, "managedFields": None}
    all_items = result.get("items", [result]) or []
    external_items = (
        item
        for item in all_items
        if get_nested(item, "metadata", "annotations", ownership.RELEASE_ANNOTATION) != release_key
    )
    items = [item | {"metadata": item.get("metadata", {}) | volatile_metadata} for item in external_items]
    return sha256(orjson.dumps(items, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]

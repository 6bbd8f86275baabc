"""Splits the values of one release on several clusters into the common ones and those of each cluster."""

from collections.abc import Collection, Sequence
from typing import Any

import orjson

from tenantry.kube.model.json_values import KeyPath

Tree = dict[str, Any]


def factor_values(trees: Sequence[Tree]) -> tuple[Tree, list[Tree]]:
    """Return what all `trees` have, and the rest of each. Merging the two gives that tree again."""
    common, remainders = Tree(), [dict(tree) for tree in trees]
    for key in (key for key in trees[0] if all(key in tree for tree in trees)):
        children = [tree[key] for tree in trees]
        if len({orjson.dumps(child, option=orjson.OPT_SORT_KEYS) for child in children}) == 1:
            common[key], child_remainders = children[0], [Tree()] * len(trees)
        elif all(isinstance(child, dict) for child in children) and (factored := factor_values(children))[0]:
            common[key], child_remainders = factored
        else:
            continue
        for remainder, child_remainder in zip(remainders, child_remainders, strict=True):
            remainder[key] = child_remainder
            if not child_remainder:
                del remainder[key]
    return common, remainders


def extract_paths(
    value: Any, paths: Collection[KeyPath], extracted: dict[KeyPath, Any], path: KeyPath = ()
) -> Any:
    """Return `value` without its scalars at `paths`, which are added to `extracted`.

    An item of a list is replaced by null.
    """
    if isinstance(value, list):
        return [extract_paths(item, paths, extracted, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        children = {key: extract_paths(child, paths, extracted, (*path, key)) for key, child in value.items()}
        return {key: child for key, child in children.items() if (*path, key) not in extracted}
    if path in paths and type(value) in (str, int, float):
        extracted[path] = value
        return None
    return value

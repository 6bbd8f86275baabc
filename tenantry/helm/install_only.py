"""Finds the fields that a chart renders only on install. It leaves them to a controller from then on."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.helm.render_cache import Render, RenderCache
from tenantry.helm.render_request import RenderRequest
from tenantry.kube.model.ignored_fields import IgnoredFields, Pointer
from tenantry.kube.model.objects import ObjectRef, get_nested

InstallOnlyFields = list[tuple[ObjectRef, IgnoredFields]]


def depends_on_event(render_cache: RenderCache, render: Render) -> bool:
    """Return whether `render` is that of an install, and the chart of `render_cache` can tell it is."""
    return not render.is_upgrade and bool(
        re.search(rb"\.Is(Install|Upgrade)", render_cache.chart.template_source)
    )


async def find_install_only_fields(
    render_cache: RenderCache, request: RenderRequest, render: Render
) -> InstallOnlyFields:
    """Return the fields of `render`, the install of `request`, that an upgrade with `render_cache` lacks."""
    try:
        upgrade = await render_cache.render_like(request, replace(render, is_upgrade=True, revision=2))
    except ClusterUnreachableError:
        raise
    except TenantryError:  # some charts refuse an upgrade until their Secret exists
        return []
    upgrade_bodies = {ObjectRef.from_object(body): body for body, _ in upgrade.objects}
    return [
        (ref, IgnoredFields(pointers))
        for body, _ in render.output.objects
        if (
            pointers := tuple(
                _list_missing_fields(body, upgrade_bodies.get(ref := ObjectRef.from_object(body), body))
            )
        )
    ]


def _list_missing_fields(value: Any, other: Any) -> Iterator[Pointer]:
    """Yield the pointer of each part of `value` that `other` lacks. A missing map yields its entries."""
    for key, child, other_child in _pair_children(value, other):
        is_nested_map = isinstance(value, dict) and isinstance(child, dict)
        if child is not None and other_child is None and not is_nested_map:
            yield (key,)
        else:
            yield from ((key, *pointer) for pointer in _list_missing_fields(child, other_child))


def _pair_children(value: Any, other: Any) -> list[tuple[str, Any, Any]]:
    """Return each key or index of `value`, with its child there and in `other`. Named items pair by name."""
    if isinstance(value, dict):
        return [(key, child, get_nested(other, key)) for key, child in value.items()]
    if not isinstance(value, list) or not isinstance(other, list):
        return []
    if all(names := [get_nested(item, "name") for item in value]):
        other_by_name = {str(get_nested(item, "name")): item for item in other}
        other = [other_by_name.get(str(name)) for name in names]
    return [(str(index), item, other[index]) for index, item in enumerate(value) if len(other) == len(value)]

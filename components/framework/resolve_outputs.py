"""Resolves the Outputs in a spec, such as the kubeconfig of a cluster created by the same program."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import pulumi

from components.framework.stack_file import walk_strings
from components.spec import Spec
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import IDENTITY_FIELDS

T = TypeVar("T")


@dataclass
class ResolvedSpec(Generic[T]):
    """A value whose Outputs are resolved. In a preview, an unknown Output becomes an empty string."""

    value: T
    is_known: bool = True
    secrets: dict[KeyPath, str] = field(default_factory=dict, repr=False)
    resources: set[pulumi.Resource] = field(default_factory=set)


async def resolve_outputs(value: T) -> ResolvedSpec[T]:
    """Return `value` with its nested Outputs resolved, along with their secrets and source resources."""
    result = ResolvedSpec(value)

    async def resolve_node(node: Any, key_path: KeyPath) -> Any:
        if isinstance(node, pulumi.Output):
            result.resources |= await node.resources()
            if not await node.is_known():
                result.is_known = False
                return ""
            resolved = _restore_integers(await resolve_node(await node.future(), key_path))
            secret_strings = walk_strings(resolved, key_path) if await node.is_secret() else ()
            result.secrets |= {
                path: secret for path, secret in secret_strings if not _is_identity_field(path)
            }
            return resolved
        if isinstance(node, Spec):
            return node.model_copy(update=await resolve_node(vars(node), key_path))
        if isinstance(node, dict):
            return {key: await resolve_node(child, (*key_path, key)) for key, child in node.items()}
        if isinstance(node, list | tuple):
            return [await resolve_node(child, (*key_path, index)) for index, child in enumerate(node)]
        return node

    result.value = await resolve_node(value, ())
    return result


def _is_identity_field(key_path: KeyPath) -> bool:
    path_in_object = key_path[key_path.index("objects") + 2 :] if "objects" in key_path else ()
    return path_in_object in IDENTITY_FIELDS


def _restore_integers(value: Any) -> Any:
    """Convert the integral floats in `value` to int, as the engine serializes 3 as 3.0."""
    if isinstance(value, dict):
        return {key: _restore_integers(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_restore_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value

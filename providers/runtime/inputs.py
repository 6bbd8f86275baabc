"""Typing casts that let the Pulumi program put Outputs in the structs of `tenantry/state/schema.py`."""

from typing import Any, TypeVar, cast, overload

import pulumi

T = TypeVar("T")


def as_input(value: pulumi.Output[T]) -> T:
    """Return `value`, cast to the type that it resolves to. Only `encode_properties` may read the result."""
    return cast("T", value)


@overload
def as_secret_input(value: pulumi.Output[T]) -> T: ...
@overload
def as_secret_input(value: T) -> T: ...
def as_secret_input(value: Any) -> Any:
    """Return `value` as a secret Output, cast as by `as_input`."""
    return pulumi.Output.secret(value)

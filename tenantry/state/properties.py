"""Converts between Pulumi's property maps and the structs of `schema.py`."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from tenantry.state.schema import Properties

PropertyMap = dict[str, Any]
P = TypeVar("P", bound=Properties)


def decode_properties(property_map: Mapping[str, Any], schema: type[P]) -> P:
    """Validate `property_map` as `schema`, and ignore other keys. Pulumi sends an integer as a float."""
    return msgspec.convert(property_map, schema, strict=False)


def encode_properties(properties: Properties) -> PropertyMap:
    """Return the fields of `properties` that are not None. A Pulumi Output is passed through unchanged."""
    items = zip(properties.__struct_encode_fields__, msgspec.structs.astuple(properties), strict=True)
    return {name: _encode_value(value) for name, value in items if value is not None}


def _encode_value(value: Any) -> Any:
    if isinstance(value, Properties):
        return encode_properties(value)
    if isinstance(value, dict):
        return {key: _encode_value(item) for key, item in value.items()}
    return value

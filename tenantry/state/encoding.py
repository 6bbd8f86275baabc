"""Encodes values as compressed, base64-encoded JSON strings, to pass them through the Pulumi engine.

In a property map, Pulumi would convert 3 to 3.0, round large integers and drop nulls, and the diff for one
edit among 10,000 objects would have 100,000 lines.
"""

import zlib
from base64 import b64decode, b64encode
from typing import Any, TypeVar

import msgspec
import orjson

T = TypeVar("T")


def encode_value(value: Any) -> str:
    """Encode `value`, which consists of JSON types and msgspec structs, with sorted keys."""
    document = orjson.dumps(value, default=_encode_struct, option=orjson.OPT_SORT_KEYS)
    return b64encode(zlib.compress(document, 3)).decode()


def decode_value(encoded: str) -> Any:
    """Return the JSON value in `encoded`, a result of `encode_value`."""
    return orjson.loads(_decompress_json(encoded))


def decode_as(encoded: str, value_type: type[T]) -> T:
    """Decode `encoded`, and validate it as `value_type`."""
    return msgspec.convert(decode_value(encoded), value_type)


def is_same_value(first: str | None, second: str | None) -> bool:
    """Return whether `first` and `second` encode the same value. Compressed bytes vary by zlib build."""
    return first == second or bool(first and second and _decompress_json(first) == _decompress_json(second))


def _encode_struct(value: Any) -> Any:
    return msgspec.to_builtins(value, order="deterministic")


def _decompress_json(encoded: str) -> bytes:
    return zlib.decompress(b64decode(encoded))

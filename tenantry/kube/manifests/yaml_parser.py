"""Parses YAML with kubectl's semantics, which differ from PyYAML's.

Dates, `=` and `22:22` remain strings; `y` and `n` are booleans; `1e3` and `0o644` are numbers; keys become
strings; a merge overrides the keys before it. Building values directly from libyaml's events is also several
times faster than PyYAML's constructor.
"""

import math
import re
from base64 import b64decode
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson
from yaml import CSafeLoader, MarkedYAMLError, YAMLError
from yaml.events import (
    AliasEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

MAX_DEPTH = 200
MAX_DEPTH_MESSAGE = f"it is nested more than {MAX_DEPTH} levels deep"
MAX_ALIASED_VALUES = 1_000_000
TAG_PREFIX = "tag:yaml.org,2002:"

KEYWORD_VALUES: dict[str, Any] = {"": None, "~": None}
for _value, _keywords in ((True, "y yes true on"), (False, "n no false off"), (None, "null")):
    KEYWORD_VALUES |= {
        form: _value for keyword in _keywords.split() for form in (keyword, keyword.title(), keyword.upper())
    }
INTEGER_PATTERN = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]{0,19})")
FLOAT_PATTERN = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
NON_FINITE_PATTERN = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
YAML_UNSAFE_PATTERN = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class YamlSyntaxError(Exception):
    """A syntax error at `line`. The message does not quote the source, which may be secret."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def parse_yaml_documents(source: str) -> Iterator[tuple[int, Any]]:
    """Yield the first line number and the value of each document in `source`, or raise `YamlSyntaxError`."""
    parser = CSafeLoader(source)
    try:
        while event := parser.get_event():
            if isinstance(event, MappingStartEvent | SequenceStartEvent | ScalarEvent | AliasEvent):
                yield _get_line_number(event), _DocumentBuilder(parser).build_value(event)
    except MarkedYAMLError as error:
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlSyntaxError(line, f"{error.problem}{context}") from None
    except YAMLError as error:
        prefix = source.encode()[: getattr(error, "position", 0)]
        raise YamlSyntaxError(prefix.count(b"\n") + 1, "it has a control character") from None


def encode_json(body: Any) -> bytes:
    """Return `body` as JSON that is also valid YAML: characters that YAML rejects or folds are escaped."""
    data = orjson.dumps(body)
    if data.isascii() and b"\x7f" not in data:
        return data
    return YAML_UNSAFE_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


class _DocumentBuilder:
    def __init__(self, parser: CSafeLoader) -> None:
        self.next_event = parser.get_event
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.aliased_value_count = 0

    def build_value(self, event: Any, depth: int = 0) -> Any:
        """Return the value that starts at `event`, which is nested `depth` levels deep."""
        event_type = type(event)
        value: Any
        if event_type is ScalarEvent:
            try:
                value = (
                    _parse_tagged_scalar(event)
                    if event.tag
                    else event.value
                    if event.style
                    else parse_plain_scalar(event.value)
                )
            except ValueError:
                raise YamlSyntaxError(
                    _get_line_number(event), "this value cannot be represented in JSON"
                ) from None
        elif event_type is AliasEvent:
            return self._resolve_alias(event, depth)
        elif depth > MAX_DEPTH:
            raise YamlSyntaxError(_get_line_number(event), MAX_DEPTH_MESSAGE)
        elif event_type is MappingStartEvent:
            value = self._build_mapping(depth + 1)
        else:
            value = []
            while type(item := self.next_event()) is not SequenceEndEvent:
                value.append(self.build_value(item, depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = value, *measure_value(value)
        return value

    def _build_mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        next_event, build_value = self.next_event, self.build_value
        while type(event := next_event()) is not MappingEndEvent:
            key, value = build_value(event, depth), build_value(next_event(), depth)
            if key == "<<" and type(event) is ScalarEvent and not event.style:
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise YamlSyntaxError(_get_line_number(event), "<< takes a map, or a list of maps")
                    mapping.update(source)
            elif type(key) is str:
                mapping[key] = value
            elif isinstance(key, int | float):
                mapping[str(key).lower()] = value
            else:
                raise YamlSyntaxError(
                    _get_line_number(event), "a key must be a string; is this an unrendered template?"
                )
        return mapping

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise YamlSyntaxError(
                _get_line_number(event),
                "this alias has no anchor before it; quote a value that starts with *",
            )
        value, size, height = self.anchors[event.anchor]
        if depth + height > MAX_DEPTH:
            raise YamlSyntaxError(_get_line_number(event), MAX_DEPTH_MESSAGE)
        self.aliased_value_count += size
        if self.aliased_value_count > MAX_ALIASED_VALUES:
            raise YamlSyntaxError(
                _get_line_number(event), f"its aliases expand to more than {MAX_ALIASED_VALUES:,} values"
            )
        return value


@lru_cache(maxsize=65536)
def parse_plain_scalar(scalar: str) -> Any:
    """Return the value of the unquoted `scalar`.

    Raise `ValueError` for infinity and NaN, which JSON lacks.
    """
    if scalar in KEYWORD_VALUES:
        return KEYWORD_VALUES[scalar]
    if scalar[0] not in "+-.0123456789":
        return scalar
    if NON_FINITE_PATTERN.fullmatch(scalar):
        raise ValueError
    digits = scalar if scalar[0] == "." and scalar[1:2] == "_" else scalar.replace("_", "")
    if INTEGER_PATTERN.fullmatch(digits):
        integer = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= integer < 2**63:
            return integer
    if FLOAT_PATTERN.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return scalar


def _parse_tagged_scalar(event: Any) -> Any:
    name = event.tag.removeprefix(TAG_PREFIX)
    if name == "binary":
        return b64decode(event.value).decode()
    return parse_plain_scalar(event.value) if name in ("int", "float", "bool", "null") else event.value


def measure_value(value: Any) -> tuple[int, int]:
    """Return the number of nodes in `value`, and its nesting depth."""
    size, height, level = 0, 0, [value]
    while level:
        size, height = size + len(level), height + 1
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node if type(node) is list else ())
        ]
    return size, height


def _get_line_number(event: Any) -> int:
    return int(event.start_mark.line) + 1

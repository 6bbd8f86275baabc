"""Parses a config file to a tree that keeps what Pulumi discards: line numbers, quotes and duplicate keys."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from tenantry.errors import TenantryError
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.model.json_values import KeyPath

# Booleans in YAML 1.1 (Helm, kubectl), and strings in YAML 1.2 (Pulumi).
AMBIGUOUS_BOOLEANS = frozenset(
    keyword
    for keyword, value in yaml_parser.KEYWORD_VALUES.items()
    if isinstance(value, bool) and keyword.lower() != str(value).lower()
)
SURROGATE_PAIR = re.compile(rb"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


@dataclass
class ConfigNode:
    """A scalar, which has `text`, or else a map or list, which has `children` by key or index."""

    location: str = field(compare=False)  # file:line
    text: str | None = None
    children: dict[str | int, "ConfigNode"] = field(default_factory=dict)
    is_list: bool = False
    is_plain: bool = False  # a scalar with neither quotes nor a tag
    is_tagged: bool = False
    is_block: bool = field(default=False, compare=False)  # a collection that indentation delimits
    anchor: str | None = field(default=None, compare=False)
    keys: dict[str | int, "ConfigNode"] = field(default_factory=dict, compare=False)
    duplicate_keys: list["ConfigNode"] = field(default_factory=list, compare=False)
    # Keys that a later `<<` sets to another value, which Helm and kubectl use and Pulumi ignores.
    merge_conflicts: list["ConfigNode"] = field(default_factory=list, compare=False)

    @property
    def is_secret(self) -> bool:
        """Whether this is Pulumi's `{secure: ciphertext}`."""
        return list(self.children) == ["secure"] and isinstance(self.children["secure"].to_value(), str)

    def to_value(self) -> Any:
        """Return the value as YAML 1.2 types it."""
        if self.is_list:
            return [child.to_value() for child in self.children.values()]
        if self.text is None:
            return {key: child.to_value() for key, child in self.children.items()}
        if self.is_plain and self.text not in AMBIGUOUS_BOOLEANS:
            with suppress(ValueError):
                return yaml_parser.parse_plain_scalar(self.text)
        return self.text

    def walk_nodes(self, path: KeyPath = ()) -> Iterator[tuple[KeyPath, "ConfigNode"]]:
        """Yield `(path, node)` for this node, which is at `path`, and its descendants in pre-order."""
        yield path, self
        for key, child in self.children.items():
            yield from child.walk_nodes((*path, key))


def parse_documents(content: bytes, file_name: str) -> list[ConfigNode]:
    """Return the root of each document in `content`, which is YAML or JSON.

    Raise TenantryError, with `file_name` and the line number, on a syntax error.
    """
    if content.lstrip().startswith(b"{"):  # the one JSON escape that YAML lacks
        content = SURROGATE_PAIR.sub(lambda pair: json.loads(b'"%s"' % pair[0]).encode(), content)
    get_event, documents = yaml.CSafeLoader(content).get_event, []
    builder = _TreeBuilder(get_event, file_name)
    try:
        while event := get_event():
            if isinstance(event, yaml.NodeEvent):
                documents.append(builder.build_node(event))
    except yaml.YAMLError as error:
        position = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", "it has a control character")
        raise TenantryError(
            f"{file_name}:{position.line + 1 if position else 1}: invalid YAML: {reason}."
        ) from None
    return documents


def format_path(path: KeyPath) -> str:
    """Return `path` in dotted notation, such as `apps.web.answers[0]`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


class _TreeBuilder:
    def __init__(self, get_event: Callable[[], Any], file_name: str) -> None:
        self._get_event, self._file_name = get_event, file_name
        self._anchors: dict[str, ConfigNode] = {}

    def build_node(self, event: Any) -> ConfigNode:
        """Return the node that starts at `event`, consuming the events of its children."""
        node = ConfigNode(f"{self._file_name}:{event.start_mark.line + 1}", anchor=event.anchor)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise TenantryError(f"{node.location}: this alias has no anchor before it.")
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            node.text, node.is_tagged = event.value, bool(event.tag)
            node.is_plain = not event.style and not event.tag
        elif isinstance(event, yaml.SequenceStartEvent):
            node.is_list, node.is_block = True, not event.flow_style
            while not isinstance(item := self._get_event(), yaml.SequenceEndEvent):
                node.children[len(node.children)] = self.build_node(item)
        else:
            node.is_block = not event.flow_style
            self._build_entries(node)
        if node.anchor:
            self._anchors[node.anchor] = node
        return node

    def _build_entries(self, node: ConfigNode) -> None:
        explicit_names: set[str] = set()
        while not isinstance(event := self._get_event(), yaml.MappingEndEvent):
            key, value = self.build_node(event), self.build_node(self._get_event())
            if key.text == "<<" and key.is_plain:
                self._merge_entries(node, list(value.children.values()) if value.is_list else [value])
                continue
            key_value = key.to_value()
            name = key_value if isinstance(key_value, str) else json.dumps(key_value)
            if name in explicit_names:
                node.duplicate_keys.append(key)
            explicit_names.add(name)
            node.keys[name], node.children[name] = key, value

    def _merge_entries(self, node: ConfigNode, sources: list[ConfigNode]) -> None:
        merged_names: set[str | int] = set()
        for source in sources:
            for name, key in source.keys.items():
                if name not in node.children:
                    node.keys[name], node.children[name] = key, source.children[name]
                elif name not in merged_names and node.children[name] != source.children[name]:
                    node.merge_conflicts.append(node.keys[name])
                merged_names.add(name)
            node.merge_conflicts += source.merge_conflicts

"""Maps the config that the Pulumi program receives to the file nodes that declare it."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from components.config.files import NAMESPACE, ConfigFiles
from components.config.nodes import ConfigNode
from components.pulumi_internals import get_raw_config
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.model.json_values import KeyPath, walk_values

# The format in which Pulumi passes an unquoted date or timestamp.
REWRITTEN_DATE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)? [+-]\d{4} [\w+-]+")


def get_config() -> dict[str, str]:
    """Return all config by qualified key. Pulumi puts it in the environment as UTF-8, whatever the locale."""
    return {key: os.fsencode(raw_value).decode() for key, raw_value in get_raw_config().items()}


def decode_value(raw_value: str) -> Any:
    """Return `raw_value` parsed as JSON, or unchanged if it is not JSON.

    Pulumi passes a map as JSON, and a key without a value as an empty string, which decodes to `{}`.
    """
    try:
        return json.loads(raw_value or "{}", parse_int=yaml_parser.parse_plain_scalar)
    except ValueError:
        return raw_value


def decode_sections(config: Mapping[str, str]) -> dict[str, Any]:
    """Return the decoded values of `config` in the `tenantry` namespace, by section name."""
    prefix = f"{NAMESPACE}:"
    return {
        key.removeprefix(prefix): decode_value(raw_value)
        for key, raw_value in config.items()
        if key.startswith(prefix)
    }


def match_nodes(sections: Mapping[str, Any], files: ConfigFiles) -> dict[KeyPath, ConfigNode]:
    """Return the node in `files` that declares each value in `sections`, by path.

    A value from an ESC environment has no node. If a section is one JSON string, encrypted or not, all its
    values map to that string's node.
    """
    values = dict(walk_values(sections))
    nodes: dict[KeyPath, ConfigNode] = {}
    for section_path, section_node in files.list_sections():
        is_json = section_node.is_secret or bool(section_node.text and not section_node.is_plain)
        if is_json and len(section_path) == 1:
            nodes |= {path: section_node for path in values if path[:1] == section_path}
            continue
        for path, node in section_node.walk_nodes(section_path):
            if path in values and _can_produce(node, values[path]):
                nodes[path] = node
    return nodes


def _can_produce(node: ConfigNode, value: Any) -> bool:
    if node.is_tagged:
        return True
    if node.text is None:
        return isinstance(value, dict | list) or (node.is_secret and isinstance(value, str))
    if isinstance(value, str):
        return value == node.text or (node.is_plain and bool(REWRITTEN_DATE.fullmatch(value)))
    return node.is_plain

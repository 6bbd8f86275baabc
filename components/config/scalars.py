"""Rejects scalars that parse differently in the config than in a values file or a manifest.

Pulumi parses YAML 1.2, and Helm and kubectl parse YAML 1.1. The program cannot reparse the file as YAML 1.1,
because `pulumi config set` writes the values that Pulumi parsed back to the file.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

from components.config.fields import is_flat_answer, resolve_path
from components.config.files import NAMESPACE
from components.config.nodes import AMBIGUOUS_BOOLEANS, ConfigNode, format_path
from components.config.provenance import REWRITTEN_DATE
from components.spec import Spec
from tenantry.helm.values import parse_set_value
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.model.json_values import KeyPath, walk_values

DATE = re.compile(r"\d{4}-\d\d?-\d\d?([Tt ]\d.*)?")
# No redundant digit or sign. `pulumi config set` writes very small and very large floats with an exponent.
CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9])?|-?[1-9](\.\d*[1-9])?e[-+]\d{2,3}")


def find_ambiguous_scalars(
    spec: Spec,
    sections: Mapping[str, Any],
    nodes: Mapping[KeyPath, ConfigNode],
    secret_paths: Collection[KeyPath],
) -> Iterator[str]:
    """Yield an error message for each ambiguous scalar in `sections` that is not in `secret_paths`.

    `spec` is `sections` after validation, and `nodes` has the source node of each path.
    """
    for path, value in walk_values(sections):
        if not path or path in secret_paths or path[:1] in secret_paths:
            continue
        config_path, node = f"{NAMESPACE}:{format_path(path)}", nodes.get(path)
        spec_value, is_untyped = resolve_path(spec, path)
        if isinstance(value, str) and REWRITTEN_DATE.fullmatch(value):
            yield (
                f"{f'{node.location}: ' if node else ''}{config_path} has a date, {value[:10]}, which Pulumi "
                f"rewrites as {value}. Write the original date in quotes."
            )
        elif node is None:
            if is_untyped:
                yield from _check_environment_value(config_path, path, value)
        elif node.is_plain:
            if error := _check_plain_scalar(node, path, value, spec_value, is_untyped):
                yield f"{node.location}: {config_path} is {node.text}, {error}"
        else:
            yield from _check_keys(node, config_path, is_untyped)


def _check_plain_scalar(
    node: ConfigNode, path: KeyPath, value: Any, spec_value: Any, is_untyped: bool
) -> str:
    literal, is_number = str(node.text), type(value) in (int, float)
    if not is_untyped:
        is_rewritten = is_number and not isinstance(spec_value, int | float) and str(value) != literal
        return f"which Pulumi rewrites as the number {value}. Put it in quotes." if is_rewritten else ""
    if literal in AMBIGUOUS_BOOLEANS:
        boolean = json.dumps(yaml_parser.parse_plain_scalar(literal))
        return (
            f'which is a string to Pulumi and {boolean} to Helm and kubectl. Write {boolean}, or "{literal}".'
        )
    if value != node.to_value():
        return f"which Pulumi reads as {json.dumps(value)}. Put it in quotes, or move it to a file."
    if is_flat_answer(path) and isinstance(value, str) and parse_set_value(value) != value:
        return (
            f"which is a string in a values file and {json.dumps(parse_set_value(value))} to `helm --set`. "
            "Write that, or move it to stringValues."
        )
    if path[0] == "apps" and is_number and not _is_canonical_number(literal, value):  # such as an image tag
        return (
            f"which Pulumi rewrites as the number {value}. "
            f"Write {value}, or put it in quotes if it is a string."
        )
    return ""


def _is_canonical_number(literal: str, value: float) -> bool:
    return bool(CANONICAL_NUMBER.fullmatch(literal)) and Decimal(literal) == Decimal(str(value))


def _check_keys(node: ConfigNode, config_path: str, is_untyped: bool) -> Iterator[str]:
    for name, key in node.keys.items():
        if not key.is_plain:
            continue
        prefix = f"{key.location}: {config_path} has the key {key.text}"
        if is_untyped and key.text in AMBIGUOUS_BOOLEANS:
            boolean = json.dumps(yaml_parser.parse_plain_scalar(key.text))
            yield f"{prefix}, which Helm and kubectl read as {boolean}. Put it in quotes."
        elif key.to_value() is None or DATE.fullmatch(str(name)) or (name != key.text and not is_untyped):
            yield f"{prefix}, which Pulumi rewrites. Put it in quotes."
    for key in node.merge_conflicts if is_untyped else ():
        yield (
            f"{key.location}: {config_path} has the key {key.text} before a << that also sets it. "
            "Pulumi keeps the first value, and Helm and kubectl the merged one. "
            "Move << to the start of the map."
        )


def _check_environment_value(config_path: str, path: KeyPath, value: Any) -> Iterator[str]:
    """Yield errors for `value` from an ESC environment, whose JSON does not record if a string was quoted."""
    cause = "which Helm and kubectl read as a boolean unless it is in quotes, and ESC does not pass quotes on"
    if path[-1] in AMBIGUOUS_BOOLEANS:
        yield f"{config_path} has the key {path[-1]}, {cause}. Set it in the stack file, in quotes."
    if isinstance(value, str) and value in AMBIGUOUS_BOOLEANS:
        alternative = "move it to stringValues" if path[0] == "apps" else "set it in the stack file"
        boolean = json.dumps(yaml_parser.parse_plain_scalar(value))
        yield f"{config_path} is {value}, {cause}. Write {boolean}, or {alternative} if it is a string."

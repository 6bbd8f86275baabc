"""Writes YAML that Helm, kubectl and Pulumi all read as the same value."""

from typing import Any

import orjson
import yaml

from tenantry.kube.manifests import yaml_parser

STRING_TAG = f"{yaml_parser.TAG_PREFIX}str"


class _Dumper(yaml.CSafeDumper):
    def represent_string(self, value: str) -> yaml.ScalarNode:
        """PyYAML quotes only the strings that it would itself read as another type."""
        is_number = yaml_parser.NON_FINITE_PATTERN.fullmatch(value)
        is_ambiguous = is_number or yaml_parser.parse_plain_scalar(value) != value
        needs_quotes = is_ambiguous or yaml_parser.YAML_UNSAFE_PATTERN.search(value)
        return self.represent_scalar(
            STRING_TAG, value, '"' if needs_quotes else "|" if "\n" in value else None
        )


_Dumper.add_representer(str, _Dumper.represent_string)


def format_yaml(value: Any) -> str:
    """Return the JSON value `value` as one YAML document, with its keys in order and without anchors."""
    copy = orjson.loads(orjson.dumps(value))  # PyYAML writes an anchor for each shared list or map
    text = yaml.dump(copy, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text

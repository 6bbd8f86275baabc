"""Generates the stack file's JSON Schema and its key reference from the specs. Run `make reference`."""

import json
from collections.abc import Iterator
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from components.spec import Spec

Schema = dict[str, Any]
SECURE_VALUE_SCHEMA = {"type": "object", "properties": {"secure": {"type": "string"}}, "required": ["secure"]}
LABEL_BY_JSON_TYPE = {"integer": "integer", "number": "number", "boolean": "boolean", "object": "map"}
HEADING = """# Reference of the stack file

`make reference` generates this page, `stacks/schema.json` and `stacks/include.schema.json` from the specs.
Any string in the stack file may be a Pulumi secret.
"""


class _PulumiConfigSchemaGenerator(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> Schema:
        return {"type": "text"}  # a placeholder for a `$ref`, as pydantic rejects one it did not generate

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> Schema:
        return super().model_schema(schema) | {"additionalProperties": False}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_stack_schema() -> Schema:
    # This makes pydantic parse the specs' source, which is slow. Set it only here, before they are defined.
    Spec.model_config["use_attribute_docstrings"] = True
    sections = import_module("components.stack").StackSpec.model_json_schema(
        schema_generator=_PulumiConfigSchemaGenerator
    )
    sections = json.loads(json.dumps(sections).replace('"type": "text"', '"$ref": "#/$defs/text"'))
    config = {
        "type": "object",
        "properties": {f"tenantry:{key}": value for key, value in sections["properties"].items()},
        "required": [f"tenantry:{key}" for key in sections["required"]],
        "patternProperties": {"^(?!tenantry:)": True},
        "additionalProperties": False,
    }
    string_schema = {"anyOf": [{"type": ["string", "number", "boolean"]}, SECURE_VALUE_SCHEMA]}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "A Tenantry stack file",
        "type": "object",
        "properties": {"config": config},
        "propertyNames": {"not": {"pattern": "^tenantry:"}},
        "$defs": sections["$defs"] | {"text": string_schema},
    }


def allow_partial_entries(schema: Schema) -> Schema:
    """Return `schema`, in which the maps that includes can complete have required keys only without them."""
    schema, mergeable_nodes = deepcopy(schema), []

    def extract_requirements(node: Schema) -> Schema:
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        mergeable_nodes.append(node)
        properties = {key: extract_requirements(child) for key, child in node.get("properties", {}).items()}
        values = node.get("additionalProperties")
        requirements = {
            "required": node.get("required"),
            "properties": {key: child for key, child in properties.items() if child},
            "additionalProperties": isinstance(values, dict) and extract_requirements(values),
        }
        return {key: value for key, value in requirements.items() if value}

    config = schema["properties"]["config"]
    config |= {"if": {"required": ["tenantry:include"]}, "else": extract_requirements(config)}
    for node in mergeable_nodes:
        node.pop("required", None)
    return schema


def build_include_schema(stack_schema: Schema) -> Schema:
    """Return the schema of an included file, which refers to the sections of `stack_schema`."""
    keys = [key for key in stack_schema["properties"]["config"]["properties"] if key != "tenantry:include"]
    return {
        "$schema": stack_schema["$schema"],
        "title": "A file in tenantry:include",
        "type": ["object", "null"],
        "properties": {
            key.removeprefix("tenantry:"): {"$ref": f"schema.json#/properties/config/properties/{key}"}
            for key in keys
        },
        "patternProperties": {"^(x-|\\$)": True},
        "additionalProperties": False,
    }


def render_reference(schema: Schema) -> str:
    """Return `schema` as Markdown, with one table per spec, in order of first reference."""
    path_by_definition: dict[str, str] = {}
    lines = [HEADING]

    def describe_type(node: Schema, path: str, pending_tables: list[tuple[str, Schema]]) -> str:
        if options := node.get("anyOf"):
            return ", or ".join(
                dict.fromkeys(describe_type(option, path, pending_tables) for option in options)
            )
        if name := node.get("$ref", "").rpartition("/")[2]:
            if "properties" not in (target := schema["$defs"][name]):
                return "string" if name == "text" else describe_type(target, path, pending_tables)
            if name not in path_by_definition:
                path_by_definition[name] = path
                pending_tables.append((path, target))
            return f"[keys](#{''.join(c for c in path_by_definition[name].lower() if c.isalnum())})"
        if node.get("type") == "array":
            return f"list of {describe_type(node['items'], f'{path}[]', pending_tables)}"
        if isinstance(values := node.get("additionalProperties"), dict):
            return f"map of {describe_type(values, f'{path}.*', pending_tables)}"
        return ", ".join(f"`{value}`" for value in node.get("enum", ())) or LABEL_BY_JSON_TYPE[node["type"]]

    def render_table(title: str, node: Schema, prefix: str) -> Iterator[str]:
        pending_tables: list[tuple[str, Schema]] = []
        yield f"## `{title}`\n\n| Key | Type | Default | Description |\n|---|---|---|---|"
        for key, field in node["properties"].items():
            type_description = describe_type(field, prefix + key.removeprefix("tenantry:"), pending_tables)
            default = field.get("default")
            default_cell = "" if default in (None, [], {}) else f"`{json.dumps(default)}`"
            default_cell = (
                "required"
                if key in node.get("required", ())
                else default_cell
                if len(default_cell) < 70
                else "see the schema"
            )
            yield f"| `{key}` | {type_description} | {default_cell} | {field['description']} |"
        yield ""
        for path, child_schema in pending_tables:
            yield from render_table(path, child_schema, f"{path}.")

    lines += render_table("config", schema["properties"]["config"], "")
    return "\n".join(lines)


if __name__ == "__main__":
    stack_schema = build_stack_schema()
    for file_name, build_schema in (
        ("schema", allow_partial_entries),
        ("include.schema", build_include_schema),
    ):
        Path(f"stacks/{file_name}.json").write_text(json.dumps(build_schema(stack_schema), indent=1) + "\n")
    Path("docs/reference.md").write_text(render_reference(stack_schema))

"""Finds settings that Pulumi or the program would ignore, which would plan the deletion of their objects.

Keys in the project's namespace belong to the user's code, so such a key is an error only if it matches the
schema of a Tenantry setting.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from components.config.fields import is_flat_answer, resolve_path
from components.config.files import NAMESPACE, ConfigFiles, get_config_node
from components.config.includes import INCLUDE_SECTION
from components.config.nodes import ConfigNode, format_path
from components.config.provenance import decode_sections, decode_value
from components.spec import Spec
from tenantry.kube.model.json_values import KeyPath

STACK_FILE_KEYS = ("config", "environment", "secretsprovider", "encryptedkey", "encryptionsalt")
SECTIONS_KEYED_BY_CLUSTER = ("edge", "externalSecrets")


class MisplacedKeyFinder:
    def __init__(self, model: type[Spec], config: Mapping[str, str], files: ConfigFiles) -> None:
        self._model, self._config, self._files = model, config, files
        self._sections = decode_sections(config)
        self._annotations = {str(field.alias): field.annotation for field in model.model_fields.values()}
        self._entry_models = _get_entry_models(self._annotations)

    def find_errors(self) -> Iterator[str]:
        """Yield an error message for each misplaced key."""
        for documents in (self._files.stack_documents, self._files.project_documents):
            for document in documents[1:]:
                if document.to_value():
                    yield f"{document.location}: Pulumi ignores a second document. Remove the --- above it."
            if documents:
                yield from self._check_top_level(documents[0], documents is self._files.stack_documents)
                yield from self._check_duplicates(documents[0], get_config_node(documents))
                yield from self._check_nested_sections(get_config_node(documents))
        yield from self._check_config_keys()
        yield from self._check_flattened_entry()

    def _check_top_level(self, root: ConfigNode, is_stack_file: bool) -> Iterator[str]:
        follows_config = False
        for name, key in root.keys.items():
            node, follows_config = root.children[name], follows_config or name == "config"
            if name in STACK_FILE_KEYS or (name == "runtime" and not is_stack_file):
                continue
            is_section = str(name).startswith(f"{NAMESPACE}:") or name in self._annotations
            # A key that lost its indentation follows `config:`, and an anchor precedes its aliases.
            has_anchor = any(child.anchor for _, child in node.walk_nodes())
            is_definition = not follows_config and (has_anchor or str(name).startswith(("x-", "$")))
            if is_stack_file:
                is_misplaced = not is_definition or str(name).startswith(f"{NAMESPACE}:")
            else:  # the project file has many keys, and accepts unknown ones
                is_misplaced = not is_definition and (
                    is_section or bool(self._find_section(name, node.to_value()))
                )
            if is_misplaced:
                yield f"{key.location}: {name} is outside config:, where Pulumi ignores it. Indent it."

    def _check_duplicates(self, root: ConfigNode, config_node: ConfigNode) -> Iterator[str]:
        duplicates = [*root.duplicate_keys, *config_node.duplicate_keys]
        qualified_keys: set[str] = set()
        for name, key in config_node.keys.items():
            if (qualified_key := self._files.qualify_key(name)).startswith(f"{NAMESPACE}:"):
                duplicates += [key] if qualified_key in qualified_keys else []
                duplicates += [
                    duplicate
                    for _, node in config_node.children[name].walk_nodes()
                    for duplicate in node.duplicate_keys
                ]
                qualified_keys.add(qualified_key)
        for key in duplicates:
            yield f"{key.location}: {key.text} is a duplicate key, and Pulumi keeps only one. Merge the two."

    def _check_nested_sections(self, config_node: ConfigNode) -> Iterator[str]:
        section_keys = {f"{NAMESPACE}:{name}" for name in self._annotations}
        for path, node in config_node.walk_nodes():
            for name, key in node.keys.items() if path else ():
                if name in section_keys:
                    yield f"{key.location}: {name} is inside {format_path(path)}. Move it under config:."

    def _check_config_keys(self) -> Iterator[str]:
        config_node = get_config_node(self._files.stack_documents)
        source_names = {self._files.qualify_key(name): name for name in config_node.keys}
        for key, raw_value in self._config.items():
            namespace, _, name = key.partition(":")
            if namespace == NAMESPACE and name in self._annotations:
                continue
            source_name, value = source_names.get(key), decode_value(raw_value)
            location = f"{config_node.keys[source_name].location}: " if source_name else ""
            if section := self._find_intended_section(namespace, name, value):
                yield f"{location}{key} is not a known key. The nearest is {NAMESPACE}:{section}."
            elif namespace in (NAMESPACE, self._files.project_name):
                parent = self._find_section(name, value)
                if not parent and source_name == name:
                    parent = self._find_preceding_parent(config_node, name, value)
                if parent:
                    yield (
                        f"{location}{name} is directly under config:, but fits in {NAMESPACE}:{parent}. "
                        f"Indent it. If your own code reads it, give it a namespace, as in custom:{name}."
                    )

    def _check_flattened_entry(self) -> Iterator[str]:
        """Yield an error if all the settings of one entry are separate keys directly under `config:`."""
        config_node = get_config_node(self._files.stack_documents)
        values = {
            name: node.to_value() for name, node in config_node.children.items() if ":" not in str(name)
        }
        for section, entry_model in self._entry_models.items():
            if _has_entry_keys(section, entry_model, values):
                names = _list_setting_names(entry_model, values)
                yield (
                    f"{config_node.keys[names[0]].location}: {', '.join(names)} are directly under config:, "
                    f"but fit in an entry of {NAMESPACE}:{section}. Indent them. If your own code reads "
                    f"them, give them a namespace, as in custom:{names[0]}."
                )
                return

    def _find_intended_section(self, namespace: str, name: str, value: Any) -> str | None:
        """Return the section that `namespace:name`, a key outside the `tenantry` namespace, misspells."""
        is_project_key = namespace == self._files.project_name
        if namespace == NAMESPACE:
            return None  # validation rejects unknown sections
        if not is_project_key and get_close_matches(namespace.lower(), [NAMESPACE], cutoff=0.75):
            return name
        if is_project_key and name == INCLUDE_SECTION and isinstance(value, list):
            return name
        if not isinstance(value, dict):
            return None
        if is_project_key and name in self._annotations:
            return name
        if is_project_key and name == NAMESPACE:
            return next((section for section in value if section in self._annotations), None)
        if not is_project_key and name not in self._annotations:
            return None
        sections = {self._find_section(key, entry) for key, entry in value.items()}
        # `clusters` is required, so validation rejects a misspelling of it.
        return sections.pop() if len(sections) == 1 and sections != {"clusters"} else None

    def _find_section(self, name: str | int, value: Any) -> str | None:
        """Return the section in which `value` would be a valid entry with the key `name`."""
        if not isinstance(value, dict):
            return None
        clusters = self._sections.get("clusters")
        for section, entry_model in self._entry_models.items():
            if section in SECTIONS_KEYED_BY_CLUSTER and not (isinstance(clusters, dict) and name in clusters):
                continue
            field_names = {field.alias for field in entry_model.model_fields.values()}
            # The entries that follow a dedented entry are parsed as unknown keys of that entry.
            entry = {
                key: child
                for key, child in value.items()
                if key in field_names or not isinstance(child, dict)
            }
            if (entry and _validate_or_none(entry_model, entry)) or _has_entry_keys(
                section, entry_model, entry
            ):
                return section
        return None

    def _find_preceding_parent(self, config_node: ConfigNode, name: str, value: Any) -> str | None:
        """Return the path of a map that ends just before the key `name`, and in which that key is valid."""
        names = list(config_node.children)
        if name == names[0] or type(value) in (int, float):  # a number is at most a limit or a timeout
            return None
        previous_name = names[names.index(name) - 1]
        namespace, _, section = self._files.qualify_key(previous_name).partition(":")
        if namespace != NAMESPACE or section not in self._annotations:
            return None
        sections = deepcopy({key: self._sections.get(key) for key in ("clusters", section)})
        path: KeyPath = (section,)
        node, container = config_node.children[previous_name], sections[section]
        while node.is_block and not node.is_secret and isinstance(container, dict | list):
            if isinstance(container, dict) and name not in container:
                container[name] = value
                if (spec := _validate_or_none(self._model, sections)) and _is_setting(spec, path, name):
                    return format_path(path)
                del container[name]
            last_key, node = list(node.children.items())[-1]
            children = container if isinstance(container, dict) else dict(enumerate(container))
            path, container = (*path, last_key), children.get(last_key)
        return None


def _get_entry_models(annotations: Mapping[str, Any]) -> dict[str, type[Spec]]:
    """Return the entry model of each section in `annotations` that is a map of specs.

    A section that the project defines can have any other type.
    """
    entry_models = {}
    for section, annotation in annotations.items():
        entry_type = get_args(annotation)[-1] if get_origin(annotation) is dict else None
        if isinstance(entry_type, type) and issubclass(entry_type, Spec):
            entry_models[section] = entry_type
    return entry_models


def _has_entry_keys(section: str, entry_model: type[Spec], value: Mapping[Any, Any]) -> bool:
    """Return whether `value` has several keys of `entry_model`, with all required ones, valid or not."""
    required_names = {field.alias for field in entry_model.model_fields.values() if field.is_required()}
    names = _list_setting_names(entry_model, value)
    # A missing cluster is reported by the sections that reference it.
    return (
        section != "clusters" and len(names) > 1 and bool(required_names) and required_names.issubset(names)
    )


def _list_setting_names(entry_model: type[Spec], value: Mapping[Any, Any]) -> list[str]:
    field_names = {field.alias for field in entry_model.model_fields.values()}
    return [name for name in value if name in field_names]


def _is_setting(spec: Spec, parent_path: KeyPath, name: str) -> bool:
    """Return whether `name` is a recognizable setting at `parent_path` in `spec`.

    A map of labels or chart values accepts any key, so passing validation there proves nothing.
    """
    parent, value = resolve_path(spec, parent_path).value, resolve_path(spec, (*parent_path, name)).value
    is_object = isinstance(value, dict) and "apiVersion" in value and "kind" in value
    is_answer = "." in name and is_flat_answer((*parent_path, name))
    return (
        (isinstance(parent, Spec) and value is not None) or isinstance(value, Spec) or is_object or is_answer
    )


def _validate_or_none(model: type[Spec], value: dict[str, Any]) -> Spec | None:
    try:
        return model.model_validate(value)
    except ValidationError:
        return None

"""The secret values in the stack's config, by key path, from any config source."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from pulumi.runtime import is_config_secret

from components.config.fields import is_flat_answer
from components.config.files import NAMESPACE, load_config_files
from components.config.provenance import decode_sections, get_config, match_nodes
from components.config.secret_paths import find_secret_paths, list_redacted_config
from components.framework.snapshot import InputSnapshot
from components.framework.transform_spec import parse_patch
from tenantry.helm.values import parse_set_value
from tenantry.kube.model.json_values import KeyPath, walk_values
from tenantry.kube.model.objects import IDENTITY_FIELDS


def list_stack_secrets(inputs: InputSnapshot) -> list[str]:
    """Return the sorted secret values in Tenantry's config sections, recorded in `inputs`.

    Pulumi itself reports only which sections contain a secret.
    """
    return sorted(set(get_secrets_by_path(inputs).values()))


def get_secrets_by_path(inputs: InputSnapshot) -> dict[KeyPath, str]:
    """Return the config's secret values by key path, recorded in `inputs`."""
    return {tuple(key_path): value for key_path, value in inputs.get_or_record("secrets", _find_secrets)}


def _find_secrets() -> list[tuple[KeyPath, str]]:
    return list_secret_values(decode_sections(get_config()), get_secret_paths())


def get_secret_paths() -> set[KeyPath]:
    """Return the paths that are encrypted in this run's config.

    Of a cluster, that covers only the variables, as its other values are never displayed.
    """
    sections = decode_sections(get_config())
    variable_paths = {
        path
        for path, value in walk_values(sections.get("clusters"), ("clusters",))
        if path[2:3] == ("vars",) and len(path) == 4
    }
    if not variable_paths:
        sections.pop("clusters", None)
    secret_names = [name for name in sections if is_config_secret(f"{NAMESPACE}:{name}")]
    nodes = match_nodes(sections, load_config_files())
    paths = find_secret_paths(sections, secret_names, nodes, list_redacted_config)
    secret_variables = variable_paths if ("clusters",) in paths else variable_paths & paths
    return {path for path in paths if path[0] != "clusters"} | secret_variables


def list_secret_values(
    sections: Mapping[str, Any], secret_paths: Collection[KeyPath]
) -> list[tuple[KeyPath, str]]:
    """Return the key path and value of each secret in `sections`, given the encrypted `secret_paths`.

    In a section encrypted as a whole, every string and number is secret, except objects' identity fields.
    """
    secrets = [
        (path, str(value))
        for path, value in walk_values(type_encrypted_answers(sections, secret_paths))
        if type(value) in (str, int, float)
        and (path in secret_paths or (path[:1] in secret_paths and not _is_identity_field(path)))
    ]
    patches = [(path, value) for path, value in secrets if path[2::2] == ("patches", "patch")]
    return secrets + [secret for path, value in patches for secret in _list_patch_values(value, path)]


def _list_patch_values(patch: str, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and value of what `patch`, a string of YAML at `path`, writes to an object."""
    with suppress(ValueError):  # validation reports it
        content = parse_patch(patch)
        values = [item.get("value") for item in content] if isinstance(content, list) else content
        for value_path, value in walk_values(values, path):
            if type(value) in (str, int, float) and value_path[len(path) :] not in IDENTITY_FIELDS:
                yield value_path, str(value)


def type_encrypted_answers(sections: Mapping[str, Any], secret_paths: Collection[KeyPath]) -> dict[str, Any]:
    """Return a copy of `sections`. If `secret_paths` has all of `apps`, parse its answers as if plaintext.

    A secret answer normally stays a string, but in this case no individual answer is marked as secret.
    """
    result = deepcopy(dict(sections))
    for path, values in walk_values(result) if ("apps",) in secret_paths else ():
        if isinstance(values, dict) and is_flat_answer((*path, "")):
            values.update(
                {key: parse_set_value(value) for key, value in values.items() if isinstance(value, str)}
            )
    return result


def _is_identity_field(path: KeyPath) -> bool:
    start_indexes = (index + 2 for index, key in enumerate(path) if key in ("objects", "resources"))
    return path[0] != "apps" and any(path[start:] in IDENTITY_FIELDS for start in start_indexes)


def walk_strings(value: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and value of each string in `value`, with `key_path` as the path prefix."""
    return ((path, item) for path, item in walk_values(value, key_path) if isinstance(item, str))

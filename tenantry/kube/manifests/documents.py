"""Loads Kubernetes objects from YAML and JSON files and directories, each with its source location."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tenantry.errors import TenantryError
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.normalize import normalize_object
from tenantry.kube.model.objects import Object

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
PLACEHOLDER_FILE_NAMES = (".gitkeep", ".keep")
WHITESPACE_PATTERN = re.compile(r"\s*")
# Syntax errors that are hard to see in an editor, and that the parser's message does not identify.
SYNTAX_HINT_BY_PATTERN = {
    r"(?m)^ *\t(?![\t ]*[\"}\]{])": "it is indented with a tab; use spaces",
    r"\xa0": "there is a no-break space here or on the line before; use a regular space",
    r"(?m)^```": "it has a Markdown code fence; remove that line",
}


class Document(NamedTuple):
    body: Object
    origin: str


def list_manifest_files(path: Path, *, recursive: bool, ancestors: tuple[Path, ...] = ()) -> list[Path]:
    """Return `path` if it is a file, or else its manifests, including those of subdirectories if `recursive`.

    Hidden entries belong to editors and tools, and are skipped. `ancestors` prevents symlink cycles.
    """
    if not path.is_dir():
        return [path]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.suffix.lower() in MANIFEST_SUFFIXES and not entry.is_dir()]
    ancestors = (*ancestors, path.resolve())
    subdirectories = [
        entry for entry in entries if recursive and entry.is_dir() and entry.resolve() not in ancestors
    ]
    return files + [
        file
        for subdirectory in subdirectories
        for file in list_manifest_files(subdirectory, recursive=True, ancestors=ancestors)
    ]


def find_empty_subdirectories(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield each directory below `path` that has neither a visible entry nor a placeholder file.

    `ancestors` prevents symlink cycles.
    """
    ancestors = (*ancestors, path.resolve())
    for entry in sorted(path.iterdir()) if path.is_dir() else ():
        if entry.is_dir() and not entry.name.startswith(".") and entry.resolve() not in ancestors:
            names = [child.name for child in entry.iterdir()]
            if all(name.startswith(".") and name not in PLACEHOLDER_FILE_NAMES for name in names):
                yield entry
            yield from find_empty_subdirectories(entry, ancestors)


def has_comment(raw: bytes) -> bool:
    """Return whether `raw` has a comment line, which a truncated file or a failed redirect does not leave."""
    return bool(re.search(r"(?m)^(---)?[ \t]*#", raw.decode(json.detect_encoding(raw))))


def parse_manifest(raw: bytes, name: str) -> list[Document]:
    """Return the objects in `raw`, the content of the file `name`. Raise `TenantryError` if it is invalid."""
    return build_documents(parse_values(raw, name), name)


def build_documents(values: Iterable[tuple[int, Any]], name: str) -> list[Document]:
    """Return the objects in `values`, the (line number, value) pairs parsed from the file `name`."""
    return normalize_documents(split_values(values, name))


def split_values(values: Iterable[tuple[int, Any]], name: str) -> list[Document]:
    """Like `build_documents`, but neither validate nor normalize the objects."""
    return [document for line, value in values for document in split_list(value, f"{name}:{line}")]


def normalize_documents(raw_documents: Iterable[Document]) -> list[Document]:
    """Return `raw_documents` as they are applied. Raise `TenantryError` if one is invalid."""
    return [Document(normalize_object(body, origin), origin) for body, origin in raw_documents]


def parse_values(raw: bytes, name: str) -> list[tuple[int, Any]]:
    """Return the first line number and the value of each document in `raw`, the content of the file `name`.

    Raise `TenantryError` for an encoding or syntax error.
    """
    try:
        return _parse_documents(source := raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise TenantryError(f"{name}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
    except yaml_parser.YamlSyntaxError as error:
        context_lines = "\n".join(source.split("\n")[max(error.line - 2, 0) : error.line])
        cause = next(
            (hint for pattern, hint in SYNTAX_HINT_BY_PATTERN.items() if re.search(pattern, context_lines)),
            error,
        )
        raise TenantryError(f"{name}:{error.line}: this is not valid YAML or JSON: {cause}.") from None


def _parse_documents(source: str) -> list[tuple[int, Any]]:
    if source.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):  # YAML may start with a brace too
            return list(_parse_json_stream(source))
    return list(yaml_parser.parse_yaml_documents(source))


def _parse_json_stream(source: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(
        parse_int=yaml_parser.parse_plain_scalar,
        parse_float=yaml_parser.parse_plain_scalar,
        parse_constant=int,
    )
    line, start, end = 1, 0, 0
    while (whitespace := WHITESPACE_PATTERN.match(source, end)) and whitespace.end() < len(source):
        line, start = line + source.count("\n", start, whitespace.end()), whitespace.end()
        value, end = decoder.raw_decode(source, start)
        if yaml_parser.measure_value(value)[1] > yaml_parser.MAX_DEPTH:
            raise yaml_parser.YamlSyntaxError(line, yaml_parser.MAX_DEPTH_MESSAGE)
        yield line, value


def split_list(value: Any, origin: str) -> Iterator[Document]:
    """Yield `value` from `origin`, which is not validated, or each of its items if it is a List."""
    if value is None or value == {}:
        return
    if isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        if not isinstance(items := value["items"] or [], list):
            raise TenantryError(f"{origin}: the items of a List must be a list.")
        kind = value["kind"].removesuffix("List")
        type_meta = {"apiVersion": value.get("apiVersion"), "kind": kind} if kind else {}
        for item_number, item in enumerate(items, 1):
            yield from split_list(
                type_meta | item if isinstance(item, dict) else item, f"{origin} item {item_number}"
            )
    else:
        yield Document(value, origin)

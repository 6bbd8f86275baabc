"""Loads the `files` and the inline `objects` of a unit."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter

from components.framework.apply_spec import ApplySpec
from components.framework.snapshot import InputSnapshot
from components.spec import ALLOW_OUTPUT, NonEmptyString, Sha256, Spec, require_pattern
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import (
    Document,
    has_comment,
    list_manifest_files,
    normalize_documents,
    split_list,
)
from tenantry.render.variables import REFERENCE_PATTERN
from tenantry.urls import redact_url


class RemoteFileSpec(Spec):
    url: Annotated[str, require_pattern(r"https?://\S+", "an http or https URL")] = Field(repr=False)
    """The URL of one YAML or JSON file."""
    sha256: Sha256
    """Its expected SHA-256 digest. It is downloaded once, and then cached."""


def _parse_file_entry(value: Any) -> str | RemoteFileSpec:
    if isinstance(value, dict | RemoteFileSpec):
        return RemoteFileSpec.model_validate(value)
    if str(value).startswith(("http://", "https://")):
        raise ValueError("is a URL without a digest. Write {url: …, sha256: …}")
    return TypeAdapter[str](NonEmptyString, config=Spec.model_config).validate_python(value)


class FilesSpec(ApplySpec):
    files: list[Annotated[str | RemoteFileSpec, PlainValidator(_parse_file_entry, str | RemoteFileSpec)]] = []
    """Files, directories of .yaml, .yml and .json files, and remote files."""
    objects: Annotated[list[Annotated[dict[str, Any], ALLOW_OUTPUT]], ALLOW_OUTPUT] = Field(
        default=[], repr=False
    )
    """Objects written inline."""
    recursive: bool = False
    """Also read subdirectories. The preview lists those that are skipped."""

    def list_files(self) -> list[Path]:
        """Return the local files that `files` refers to on any cluster."""
        paths = list_possible_paths(entry for entry in self.files if isinstance(entry, str))
        return [file for path in paths for file in list_manifest_files(path, recursive=self.recursive)]


def list_possible_paths(names: Iterable[str]) -> Iterator[Path]:
    """Yield each of `names` as a path or, if it has variables, the existing paths that it can expand to."""
    for path in (Path(name).expanduser() for name in names):
        pattern, variable_count = REFERENCE_PATTERN.subn("*", glob.escape(str(path)))
        yield from map(Path, glob.glob(pattern)) if variable_count else [path]  # noqa: PTH207 (it can be absolute)


def split_inline_objects(objects: Iterable[Any], config_path: str) -> Iterator[Document]:
    """Yield the inline `objects` of the entry at `config_path` as documents, which are not normalized."""
    for index, body in enumerate(objects):
        yield from split_list(body, f"{config_path}.objects[{index}]")


def load_inline_objects(objects: Iterable[Any], config_path: str) -> list[Document]:
    """Return the inline `objects` of the entry at `config_path` as validated documents."""
    return normalize_documents(split_inline_objects(objects, config_path))


def read_files(
    entries: Sequence[str | RemoteFileSpec], config_path: str, inputs: InputSnapshot, *, recursive: bool
) -> tuple[list[Document], list[str]]:
    """Return the documents of `entries`, which are not normalized, and notes on skipped or empty files.

    Read through `inputs`, including subdirectories if `recursive`. Raise TenantryError, naming `config_path`,
    if an entry is unreadable or unexpectedly empty.
    """
    paths = [Path(entry) for entry in entries if isinstance(entry, str)]
    try:
        files = [file for path in paths for file in inputs.list_files(path, recursive=recursive)]
        inputs.decrypt_files(files)
        documents = [document for file in files for document in inputs.read_documents(file)]
        nested_files = {file for path in paths for file in inputs.list_files(path, recursive=True)}
        errors = [
            message for path in paths for message in _find_empty_sources(path, config_path, inputs, recursive)
        ]
    except OSError as error:
        cause = f"{error.filename} cannot be read: {error.strerror}"
        raise TenantryError(
            f"{cause}. Paths in {config_path}.files are relative to the project root."
        ) from None
    for remote in (entry for entry in entries if isinstance(entry, RemoteFileSpec)):
        documents += (remote_documents := inputs.read_remote_documents(remote.url, remote.sha256))
        errors += (
            [] if remote_documents else [f"{config_path}.files has no objects in {redact_url(remote.url)}."]
        )
    if errors:
        raise TenantryError("\n".join(errors))
    notes = {
        f"{file.parent} is skipped, as {config_path}.recursive is false"
        for file in nested_files.difference(files)
    }
    return documents, sorted(
        notes | {f"{file} contains no objects" for file in files if not inputs.read_documents(file)}
    )


def _find_empty_sources(
    path: Path, config_path: str, inputs: InputSnapshot, recursive: bool
) -> Iterator[str]:
    """Yield an error message for each empty file or directory, whose objects would be retired."""
    files = inputs.list_files(path, recursive=recursive)
    if not any(map(inputs.read_documents, files)):
        is_nested = not recursive and bool(inputs.list_files(path, recursive=True)) and not files
        remedy = f"Set {config_path}.recursive to read its subdirectories" if is_nested else "Restore them"
        yield (
            f"{config_path}.files has no objects in {path}. {remedy}, "
            "or remove the entry to retire its objects."
        )
        return
    for file in files:
        if not inputs.read_documents(file) and not has_comment(inputs.read_file(file)):
            yield (
                f"{file}, in {config_path}.files, has no objects. Restore them, or delete the file to retire "
                "them. To keep it as a placeholder, write a comment in it."
            )
    for directory in inputs.list_empty_subdirectories(path) if recursive else ():
        yield (
            f"{directory}, in {config_path}.files, is an empty directory. Restore its files, or delete it to "
            "retire their objects. To keep it as a placeholder, add a .gitkeep file."
        )

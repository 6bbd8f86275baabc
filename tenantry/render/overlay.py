"""Builds a user's Kustomize directory: from the cache, from its decrypted files, or in place."""

from collections.abc import Callable, Iterable
from os.path import normpath
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.render.build_cache import CacheEntry
from tenantry.render.kustomization import KUSTOMIZATION_FILE_NAMES, find_inputs, find_kustomization
from tenantry.render.kustomize import build_from_contents, run_build
from tenantry.render.sops import detect_encrypted_format


def build_overlay(directory: Path, decrypt_content: Callable[[bytes, str], bytes]) -> bytes:
    """Return Kustomize's output for `directory`. `decrypt_content` takes a file's content and name."""
    if not find_kustomization(directory):
        raise TenantryError(
            f"{directory} has no {KUSTOMIZATION_FILE_NAMES[0]}. Paths are relative to the project root"
        )
    inputs = find_inputs(directory)
    contents = _read_contents(inputs.files)
    for file in sorted(inputs.resource_files & contents.keys()):
        if not contents[file].strip():
            raise TenantryError(
                f"{normpath(file)} is empty, which would retire its objects. Restore it, remove it from the "
                "kustomization, or write a comment in it"
            )
    if any(detect_encrypted_format(content, str(file)) for file, content in contents.items()):
        plaintexts = {file: decrypt_content(content, normpath(file)) for file, content in contents.items()}
        return build_from_contents(directory, plaintexts, uses_helm=inputs.uses_helm)
    if not inputs.is_complete:
        return run_build(directory, uses_helm=inputs.uses_helm)
    entry = CacheEntry.from_inputs(directory, contents)
    if (output := entry.read_output()) is None:
        output = run_build(directory)
        if _read_contents(find_inputs(directory).files) == contents:  # no file was edited during the build
            entry.write_output(output)
    return output


def _read_contents(files: Iterable[Path]) -> dict[Path, bytes]:
    try:
        return {file: read_limited(file) for file in sorted(files)}
    except OSError as error:
        raise TenantryError(f"{error.filename} cannot be read: {error.strerror}") from None

"""Reads the files that another tool deploys from. What SOPS decrypts is recorded as secret."""

import asyncio
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.helm.values import merge_values
from tenantry.kube.manifests.documents import Document, list_manifest_files, parse_values, split_values
from tenantry.migration.model import ImportedSet, ImportResult
from tenantry.migration.overlay import KUSTOMIZATION_FILE
from tenantry.migration.secret_values import find_secret_paths
from tenantry.render.overlay import build_overlay
from tenantry.render.sops import decrypt_file, detect_encrypted_format, list_decrypted_values


@dataclass(frozen=True)
class SourceFiles:
    result: ImportResult

    def read_plaintext(self, path: Path) -> bytes:
        return self._decrypt_content(read_limited(path), str(path))

    def read_tree(self, path: Path) -> dict[str, Any]:
        """Return the values in the values file `path`."""
        return parse_tree(self.read_plaintext(path), str(path))

    def read_documents(self, files: Iterable[Path]) -> list[Document]:
        """Return the documents in `files`, which are not validated."""
        return [
            document
            for file in files
            for document in split_values(parse_values(self.read_plaintext(file), str(file)), str(file))
        ]

    async def build_directory(self, directory: Path) -> list[Document]:
        """Return the objects that Kustomize builds from `directory`."""
        output = await asyncio.to_thread(build_overlay, directory, self._decrypt_content)
        return [Document(body, str(directory)) for _, body in parse_values(output, str(directory)) if body]

    async def read_set(self, unit: ImportedSet) -> list[Document]:
        """Return the objects of `unit`, before its variables and patches."""
        if unit.path:
            return await self.build_directory(unit.path)
        if not (overlay := unit.overlay):
            recursive = bool(unit.settings.get("recursive"))
            return self.read_documents(
                file for path in unit.files for file in list_manifest_files(path, recursive=recursive)
            )
        if find_secret_paths(overlay.fields, self.result.secrets):
            unit.overlay, unit.path = None, overlay.resources[0]
            raise TenantryError("its Kustomize options have a secret. Move them to a file that SOPS encrypts")
        with tempfile.TemporaryDirectory() as name:
            Path(name, KUSTOMIZATION_FILE).write_text(overlay.format_file(Path(name).resolve()))
            return [
                Document(body, str(overlay.resources[0]))
                for body, _ in await self.build_directory(Path(name))
            ]

    def _decrypt_content(self, content: bytes, name: str) -> bytes:
        if not (file_format := detect_encrypted_format(content, name)):
            return content
        plaintext = decrypt_file(content, name, file_format)
        self.result.secrets.update(list_decrypted_values(content, plaintext, name, file_format))
        return plaintext


def parse_tree(content: bytes, name: str) -> dict[str, Any]:
    """Return the values in `content`, the values file `name`. Raise TenantryError unless it has only maps."""
    trees = [tree for _, tree in parse_values(content, name) if tree is not None]
    if not all(isinstance(tree, dict) for tree in trees):
        raise TenantryError(f"{name} is not a map of values")
    return reduce(merge_values, trees, dict[str, Any]())

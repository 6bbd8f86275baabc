"""Hashes the first-party modules that a set of entry files can import, directly or transitively."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from hashlib import sha256
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from tenantry.code.imports import Imports, scan_imports
from tenantry.code.resolver import TEST_PACKAGES, Module, Resolver, find_initializer
from tenantry.namespace_packages import NAMESPACE_PACKAGES

TENANTRY_PACKAGE = "tenantry"
NO_IMPORTS = Imports(set(), set())


class SourceFile(NamedTuple):
    digest: str
    imports: Imports


FileReader = Callable[[str, str], SourceFile]


def create_file_reader() -> FileReader:
    """Return a reader that reads each file once, so that an edit during an update is not recorded."""
    return cache(_read_source_file)


class Collector:
    """Collects `digests`, keyed by module name or, for a file executed by path, its path relative to `root`.

    A package includes its modules and subpackages, except tests, as it can import them dynamically.
    """

    def __init__(
        self, resolver: Resolver, read_file: FileReader, root: str, search_path: Sequence[str]
    ) -> None:
        self._resolver, self._read_file, self._root, self._search_path = (
            resolver,
            read_file,
            root,
            search_path,
        )
        self._installed_first_party = {
            TENANTRY_PACKAGE,
            *NAMESPACE_PACKAGES,
            *resolver.list_direct_installs(search_path),
        }
        self._modules: dict[str, Module | None] = {}
        self._pending = sorted(resolver.list_overrides(search_path))
        self.digests: dict[str, str] = {}
        self.paths: set[str] = set()

    def add_file(self, path: str, key: str = "") -> None:
        """Hash the file `path`, if it exists, and its imports. `key` defaults to its relative path."""
        key = key or f"./{os.path.relpath(path, self._root)}"
        if key not in self.digests and os.access(path, os.F_OK):
            self._hash_file(key, path, "")
        self.add_modules(())

    def add_modules(self, names: Iterable[str]) -> None:
        """Hash the first-party modules among `names`, and their transitive imports."""
        self._pending += names
        while self._pending:
            self._visit_module(self._pending.pop())

    def add_recorded(self, keys: Iterable[str]) -> None:
        """Add the `keys` of an earlier collector's `digests`, wherever they are installed now."""
        paths = {key for key in keys if key.startswith("./")}
        names = set(keys) - paths - {"__main__"}
        self._installed_first_party |= {name.partition(".")[0] for name in names}
        self.add_modules(names)
        for key in paths:
            self.add_file(f"{self._root}/{key}", key)

    def is_first_party(self, name: str, path: str) -> bool:
        """Return whether the module `name` at `path` belongs to the project, Tenantry or a direct install."""
        return name.partition(".")[0] in self._installed_first_party or not self._resolver.is_library(path)

    def _visit_module(self, name: str) -> Module | None:
        """Hash the module `name` and its parents. Return it, or None if it is missing or in a library."""
        if name in self._modules:
            return self._modules[name]
        parent_name, _, child_name = name.rpartition(".")
        if parent_name:
            parent = self._visit_module(parent_name)
            module = parent and self._resolver.find_module(parent.directories, child_name)
        else:
            module = None if name == "__main__" else self._resolver.find_top_level(self._search_path, name)
        if module:
            directories = tuple(path for path in module.directories if self.is_first_party(name, path))
            is_first_party = self.is_first_party(name, module.file) if module.file else bool(directories)
            module = Module(module.file, directories) if is_first_party else None
        self._modules[name] = module
        if module and module.file:
            self._hash_file(name, module.file, name if module.directories else parent_name)
        for directory in module.directories if module else ():
            self._pending += (f"{name}.{child}" for child in self._list_children(directory))
        return module

    def _list_children(self, directory: str) -> list[str]:
        listing = self._resolver.list_directory(directory)
        packages = (name for name, path in listing.directories.items() if _is_subpackage(path))
        return [name for name in (*listing.files, *packages) if name != "__init__" and not _is_test(name)]

    def _hash_file(self, key: str, path: str, package: str) -> None:
        source = self._read_file(path, package)
        self.digests[key] = source.digest
        self.paths.add(path)
        self._pending += source.imports.module_names
        for literal in source.imports.file_paths:
            for directory in (self._root, path.rpartition("/")[0]):
                self.add_file(os.path.normpath(Path(directory, literal)))


def _is_test(name: str) -> bool:
    return name in TEST_PACKAGES or name == "conftest" or name.startswith("test_") or name.endswith("_test")


def _is_subpackage(directory: str) -> bool:
    """Return whether `directory` is a package. Exclude a symbolic link to an ancestor, which is a cycle."""
    if not find_initializer(directory):
        return False
    path = Path(directory)
    return not (path.is_symlink() and any(map(path.samefile, path.parents)))


def _read_source_file(path: str, package: str) -> SourceFile:
    if path.endswith(".so"):  # the content differs between platforms and builds
        return SourceFile("extension module", NO_IMPORTS)
    try:
        with FileIO(path) as file:
            content = file.readall().replace(b"\r\n", b"\n")
    except OSError:
        return SourceFile("unreadable", NO_IMPORTS)
    # All of Tenantry's modules are hashed anyway, and they import no user code.
    is_scanned = path.endswith(".py") and package.partition(".")[0] != TENANTRY_PACKAGE
    imports = scan_imports(content.decode(errors="replace"), package) if is_scanned else NO_IMPORTS
    return SourceFile(sha256(content).hexdigest(), imports)

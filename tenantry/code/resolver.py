"""Finds the file that an import would load, and distinguishes first-party code from libraries.

Paths are strings, as pathlib would take more time than the hashing does.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

LIBRARY_DIRECTORY_NAMES = ("site-packages", "dist-packages")
MODULE_SUFFIXES = (".so", ".py", ".pyc")  # in Python's order of precedence
# Python imports these at startup, if they exist.
STARTUP_MODULES = {"sitecustomize", "usercustomize"}
# Some libraries install these packages by mistake. The project's tests do not count as overriding them.
TEST_PACKAGES = {"test", "tests"}


class Module(NamedTuple):
    file: str  # empty for a namespace package
    directories: tuple[str, ...] = ()  # its `__path__`


class DirectoryListing(NamedTuple):
    files: dict[str, str]  # by module name
    directories: dict[str, str]  # by name


class Resolver:
    def __init__(self, stdlib_directory: str, find_editable: Callable[[str], str | None]) -> None:
        """`find_editable` returns the file of a top-level module that an import hook provides."""
        self._stdlib_prefix, self._find_editable = f"{stdlib_directory}/", cache(find_editable)
        # Cached, so that a file created during an update does not count as deployed.
        self.list_directory = cache(_list_directory)
        self._list_direct_installs = cache(_list_direct_installs)

    def is_library(self, path: str) -> bool:
        """Return whether `path` is in the standard library, site-packages or dist-packages."""
        path += "/"
        return "/site-packages/" in path or "/dist-packages/" in path or path.startswith(self._stdlib_prefix)

    def find_module(self, directories: Iterable[str], name: str) -> Module | None:
        """Return the undotted module `name` in `directories` as Python's path finder would, or None."""
        portions = []
        for directory in directories:
            listing = self.list_directory(directory)
            subdirectory = listing.directories.get(name)
            if subdirectory and (initializer := find_initializer(subdirectory)):
                return Module(initializer, (subdirectory,))
            if name in listing.files:
                return Module(listing.files[name])
            if subdirectory:
                portions.append(subdirectory)
        return Module("", tuple(portions)) if portions else None

    def find_top_level(self, search_path: Sequence[str], name: str) -> Module | None:
        """Return the top-level module `name` from `search_path` or an editable install, or None."""
        module = self.find_module(search_path, name)
        if module or name in sys.stdlib_module_names or not (file := self._find_editable(name)):
            return module
        directory, _, file_name = file.rpartition("/")
        return Module(file, (directory,) if file_name.startswith("__init__.") else ())

    def list_direct_installs(self, search_path: Sequence[str]) -> set[str]:
        """Return the top-level modules in `search_path` that pip installed from a path, URL or repository."""
        libraries = (entry for entry in search_path if entry.endswith(LIBRARY_DIRECTORY_NAMES))
        return {name for directory in libraries for name in self._list_direct_installs(directory)}

    def list_overrides(self, search_path: Sequence[str]) -> set[str]:
        """Return the first-party modules in `search_path` that are named like a library or startup module."""
        listings = {entry: self.list_directory(entry) for entry in search_path}
        library_names, first_party_names = {*sys.stdlib_module_names, *STARTUP_MODULES}, set[str]()
        for entry, listing in listings.items():
            (library_names if self.is_library(entry) else first_party_names).update(
                listing.files, listing.directories
            )
        names = (library_names & first_party_names) - TEST_PACKAGES - {"__main__", "__pycache__"}
        return {name for name in names if (module := self.find_module(search_path, name)) and module.file}


def find_initializer(directory: str) -> str | None:
    """Return the `__init__` file of `directory`, without listing what may be a large data directory."""
    paths = (f"{directory}/__init__{suffix}" for suffix in (".py", ".pyc"))
    return next((path for path in paths if os.access(path, os.F_OK)), None)


def _list_directory(directory: str) -> DirectoryListing:
    listing, files = DirectoryListing({}, {}), []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(MODULE_SUFFIXES):
                files.append(entry)
            elif "." not in entry.name and entry.is_dir():
                listing.directories[entry.name] = entry.path
    for suffix in MODULE_SUFFIXES:
        for entry in files:
            name, _, extension = entry.name.partition(".")
            if name and (f".{extension}" == suffix or (suffix == ".so" and extension.endswith(suffix))):
                listing.files.setdefault(name, entry.path)
    return listing


def _list_direct_installs(library_directory: str) -> set[str]:
    names = set()
    with suppress(OSError), os.scandir(library_directory) as entries:
        for entry in entries:
            if entry.name.endswith(".dist-info") and os.access(f"{entry.path}/direct_url.json", os.F_OK):
                with suppress(OSError):
                    lines = Path(entry.path, "RECORD").read_bytes().decode(errors="replace").splitlines()
                    names |= {line.partition("/")[0].partition(".")[0] for line in lines}
    return names

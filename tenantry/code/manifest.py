"""The manifest of a Pulumi program's code that an update stores, and its comparison with local files."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import orjson

from tenantry.code.collector import Collector, create_file_reader
from tenantry.code.resolver import TEST_PACKAGES, Resolver
from tenantry.errors import TenantryError

MANIFEST_KEY = "code"  # in the record that `Deployed` stores
ENTRY_KEY = "__main__"
DEFAULT_POLICY_PACK = "policies"
POLICY_PACK_FILE = "PulumiPolicy.yaml"
POLICY_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rego")
IGNORED_POLICY_DIRECTORIES = {"__pycache__", "node_modules", "bin", *TEST_PACKAGES}
MAX_REPORTED_DIFFERENCES = 5
NEXT_STEP = "so nothing is reconciled until the next `pulumi up`"


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A stored format. The paths are the program's additions to `sys.path`, relative to its directory."""

    modules: dict[str, str] = msgspec.field(name="modules")
    prepended_paths: list[str] = msgspec.field(name="prepended_paths", default_factory=list)
    appended_paths: list[str] = msgspec.field(name="appended_paths", default_factory=list)
    policy_packs: list[str] = msgspec.field(name="policy_packs", default_factory=list)  # digests

    @property
    def digest(self) -> str:
        return _hash_digests(self.modules)


def load_manifest(record: Mapping[str, Any]) -> Manifest:
    """Return the manifest in the stored `record`. Raise TenantryError if `record` has none."""
    if MANIFEST_KEY not in record:
        raise TenantryError(
            f"The stack was deployed by a release of Tenantry that did not record all its code, {NEXT_STEP}."
        )
    return msgspec.convert(record[MANIFEST_KEY], Manifest)


class Program:
    """A local Pulumi program. An instance reads each file and directory only once."""

    def __init__(
        self,
        main: Path,
        interpreter_path: Sequence[str],
        stdlib_directory: str,
        find_editable: Callable[[str], str | None],
    ) -> None:
        """`main` is a directory or a file. `interpreter_path` is `sys.path` without PYTHONPATH."""
        entry = main.absolute() / "__main__.py" if main.is_dir() else main.absolute()
        self._entry, self._directory = str(entry), str(entry.parent.resolve())
        self._resolver, self._read_file = Resolver(stdlib_directory, find_editable), create_file_reader()
        python_path = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
        self._python_path = self._resolve_paths(python_path)
        self._search_path = [*self._python_path, *interpreter_path]
        self._get_collector = cache(self._create_collector)  # a later manifest only adds to an earlier one

    def build_manifest(self, sys_path: Sequence[str], loaded_files: Mapping[str, str]) -> Manifest:
        """Return the manifest of the running program, whose `sys.path` is `sys_path`.

        `loaded_files` maps the name of each module in `sys.modules` to its file.
        """
        entries = self._resolve_paths(sys_path)
        first_library_index = next(
            index for index, entry in enumerate(entries) if self._resolver.is_library(entry)
        )
        default_entries = {self._directory, *self._search_path}
        prepended = [entry for entry in entries[:first_library_index] if entry not in default_entries]
        appended = [entry for entry in entries[first_library_index:] if entry not in default_entries]

        collector = self._get_collector(tuple(prepended), tuple(appended))
        collector.add_file(self._entry, ENTRY_KEY)
        first_party_files = {
            name: file for name, file in loaded_files.items() if collector.is_first_party(name, file)
        }
        collector.add_modules(first_party_files)
        for name, file in first_party_files.items():
            if name not in collector.digests and not self._resolver.is_library(file):
                collector.add_file(file)

        def is_used(entry: str) -> bool:
            return any(f"{path}/".startswith(f"{entry}/") for path in collector.paths)

        def list_used_paths(directories: Iterable[str]) -> list[str]:
            return [os.path.relpath(entry, self._directory) for entry in directories if is_used(entry)]

        return Manifest(dict(collector.digests), list_used_paths(prepended), list_used_paths(appended))

    def verify_manifest(self, manifest: Manifest) -> None:
        """Raise TenantryError unless the program would run the code that `manifest` records."""
        prepended, appended = map(self._resolve_paths, (manifest.prepended_paths, manifest.appended_paths))
        collector = self._create_collector(prepended, appended)
        collector.add_recorded(manifest.modules)
        collector.add_file(self._entry, ENTRY_KEY)
        if differences := list(_list_differences(manifest.modules, collector.digests)):
            omitted_count = len(differences) - MAX_REPORTED_DIFFERENCES
            reported = differences[:MAX_REPORTED_DIFFERENCES] + (
                [f"and {omitted_count} more"] if omitted_count > 0 else []
            )
            raise TenantryError(
                f"The program's code is not what was deployed ({', '.join(reported)}), {NEXT_STEP}."
            )

    def hash_policy_pack(self, directory: Path) -> str:
        """Return a digest of the code in `directory`, and of the first-party modules that it imports."""
        root = directory.absolute()
        # A pack can add its parent to `sys.path`, to import itself as a package.
        search_path = [str(root), str(root.parent), *self._search_path]
        collector = Collector(self._resolver, self._read_file, str(root), search_path)
        for path in _walk_policy_pack(root):
            collector.add_file(path)
        return _hash_digests(collector.digests)

    def _create_collector(self, prepended: Sequence[str], appended: Sequence[str]) -> Collector:
        search_path = [*prepended, self._directory, *self._search_path, *appended]
        collector = Collector(self._resolver, self._read_file, self._directory, search_path)
        for entry in (*prepended, *self._python_path, *appended):
            if Path(entry).is_file():  # a zip archive
                collector.add_file(entry, f"./{Path(entry).name}")
        return collector

    def _resolve_paths(self, paths: Iterable[str]) -> list[str]:
        return [os.path.normpath(Path(self._directory, path)) for path in paths]


def _walk_policy_pack(root: Path) -> Iterator[str]:
    for directory, subdirectories, files in os.walk(root):
        subdirectories[:] = [
            name
            for name in subdirectories
            if not (name.startswith(".") or name in IGNORED_POLICY_DIRECTORIES)
            and not Path(directory, name, "pyvenv.cfg").exists()
        ]
        code_files = (name for name in files if name == POLICY_PACK_FILE or name.endswith(POLICY_SUFFIXES))
        yield from (f"{directory}/{name}" for name in code_files if not name.startswith("test_"))


def _list_differences(expected: Mapping[str, str], actual: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(expected.keys() | actual.keys()):
        if name not in expected:
            yield f"{name} is new"
        elif name not in actual:
            yield f"{name} is missing"
        elif expected[name] != actual[name]:
            yield f"{name} differs"


def _hash_digests(digests: Mapping[str, str]) -> str:
    return sha256(orjson.dumps(digests, option=orjson.OPT_SORT_KEYS)).hexdigest()

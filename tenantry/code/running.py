"""Builds the manifest of the Pulumi program that runs in this process."""

import os
import site
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from tenantry.code.manifest import Manifest, Program

LAUNCHER_NAME = "pulumi-language-python-exec"


def open_running_program() -> Program:
    stdlib_directory = str(Path(os.__file__).parent)
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    installed_paths = {*libraries, *(entry for library in libraries for entry in _list_pth_entries(library))}
    interpreter_path = [
        entry for entry in sys.path if entry in installed_paths or entry.startswith(stdlib_directory)
    ]
    # Pulumi's launcher puts the value of `main` in argv[0].
    return Program(Path(sys.argv[0]), interpreter_path, stdlib_directory, _find_editable)


def snapshot_program(program: Program) -> Manifest:
    """Return the manifest of `program`, with the modules that it has imported so far."""
    loaded_files = {}
    for name, module in sys.modules.copy().items():
        with suppress(AttributeError):  # a plain attribute lookup would load a lazy module
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and name not in ("__main__", "__mp_main__"):
                loaded_files[name] = file
    # Python puts the launcher's directory on sys.path, and it differs by machine.
    launcher_directories = {
        str(Path(argument).resolve().parent) for argument in sys.orig_argv if argument.endswith(LAUNCHER_NAME)
    }
    return program.build_manifest(
        [entry for entry in sys.path if entry not in launcher_directories], loaded_files
    )


def _list_pth_entries(library_directory: str) -> list[str]:
    """Return the directories that editable installs add to `sys.path`."""
    entries = []
    for file in Path(library_directory).glob("*.pth"):
        lines = os.fsdecode(file.read_bytes()).splitlines()
        entries += [os.path.normpath(Path(library_directory, line.strip())) for line in lines]
    return entries


def _find_editable(name: str) -> str | None:
    for finder in sys.meta_path:
        if finder is not PathFinder and (spec := finder.find_spec(name, None)) and spec.has_location:
            return spec.origin
    return None

"""Checks, before Pulumi starts, that it would run only the code that was deployed."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from tenantry.code.manifest import NEXT_STEP, Program, load_manifest
from tenantry.errors import TenantryError
from tenantry.project_file import find_project_file
from tenantry.state.encoding import decode_value

PROBE_TIMEOUT_SECONDS = 60
# Run by the project's interpreter. For a top-level name, find_spec imports nothing.
PROBE_SCRIPT = """
import importlib.util, json, os, sys
specs = filter(None, map(importlib.util.find_spec, sys.argv[1:]))
origins = {spec.name: spec.origin for spec in specs if spec.has_location}
print(json.dumps([sys.path, os.path.dirname(os.__file__), origins]))
"""


def verify_code(directory: Path, policy_packs: Sequence[str], encoded_snapshot: str) -> None:
    """Raise TenantryError unless the project of `directory` and `policy_packs` match `encoded_snapshot`."""
    snapshot, _ = decode_value(encoded_snapshot)
    manifest = load_manifest(snapshot)
    program = _open_program(directory, {name.partition(".")[0] for name in manifest.modules})
    program.verify_manifest(manifest)
    for pack in policy_packs:
        if program.hash_policy_pack(directory / pack) not in manifest.policy_packs:
            raise TenantryError(
                f"The code of policy pack {pack} is not what was deployed, {NEXT_STEP}. "
                f"Run it with `--policy-pack {pack}`."
            )


def _open_program(directory: Path, top_level_names: Iterable[str]) -> Program:
    root, settings = _read_project(directory)
    runtime = settings["runtime"] if isinstance(settings["runtime"], dict) else {"name": settings["runtime"]}
    if runtime.get("name") != "python":
        raise TenantryError(f"The runtime in Pulumi.yaml is not python, {NEXT_STEP}.")
    interpreter = _find_interpreter(root, runtime.get("options") or {})
    names = [name for name in top_level_names if name.isidentifier() and name != "__main__"]
    try:
        # -E and -P keep PYTHONPATH and the working directory off sys.path, so no code of the project runs.
        command = [interpreter, "-E", "-P", "-c", PROBE_SCRIPT, *names]
        output = subprocess.run(
            command, capture_output=True, check=True, timeout=PROBE_TIMEOUT_SECONDS
        ).stdout
        interpreter_path, stdlib_directory, origins = json.loads(output.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise TenantryError(
            f"The program's code cannot be verified, because {interpreter} does not run. "
            "Check runtime.options.virtualenv in Pulumi.yaml."
        ) from None
    return Program(root / str(settings.get("main") or "."), interpreter_path, stdlib_directory, origins.get)


def _read_project(directory: Path) -> tuple[Path, dict[str, Any]]:
    """Return the directory and the content of the project file that Pulumi would use."""
    try:
        file = find_project_file(directory) or directory / "Pulumi.yaml"
        settings = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError):
        settings = None
    if not isinstance(settings, dict) or "runtime" not in settings:
        raise TenantryError("The program's code cannot be verified without a valid Pulumi.yaml. Restore it.")
    return file.parent, settings


def _find_interpreter(root: Path, options: dict[str, Any]) -> str:
    toolchain = options.get("toolchain")
    if virtualenv := options.get("virtualenv") or (".venv" if toolchain == "uv" else ""):
        return str(root / str(virtualenv) / "bin/python")
    if toolchain == "poetry":  # it keeps the virtualenv elsewhere, and `poetry run tenantry` runs in it
        return sys.executable
    return os.environ.get("PULUMI_PYTHON_CMD") or "python3"

"""`tenantry init`: creates a project from the packaged template."""

import json
import os
import re
import secrets
import shutil
import sys
import unicodedata
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from tenantry.errors import TenantryError
from tenantry.sandbox.projects import register_project
from tenantry.sandbox.sandbox import Sandbox
from tenantry.urls import strip_credentials

TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "template"
# The template omits the leading dots, or git would apply these files to the template directory.
DOTFILE_NAMES = {"gitignore": ".gitignore", "gitattributes": ".gitattributes"}
MAX_NAME_PREFIX_LENGTH = 40
PIN_COMMENT = "# Keep the source above: Tenantry is not on PyPI, where anyone could publish this name."


def create_project(directory: Path) -> str:
    """Create a project in `directory`, and return its name. Its `.venv` links to the current virtualenv.

    Raise TenantryError, before writing anything, if one of the project's files already exists.
    """
    entries = {
        DOTFILE_NAMES.get(entry.name, entry.name): entry
        for entry in TEMPLATE_DIRECTORY.iterdir()
        if entry.name != "__pycache__"
    }
    if sys.prefix == sys.base_prefix:
        raise TenantryError(
            "Pulumi needs Tenantry in a virtualenv. Install it in one, and run this from there."
        )
    if directory.is_file():
        raise TenantryError(f"{directory} is a file. Specify a new directory.")
    venv = directory / ".venv"
    names_to_create = [
        *entries,
        "requirements.txt",
        *([] if venv.resolve() == Path(sys.prefix).resolve() else [".venv"]),
    ]
    if existing_names := sorted(name for name in names_to_create if os.path.lexists(directory / name)):
        raise TenantryError(
            f"{directory} already has {', '.join(existing_names)}. "
            "Nothing was written: specify a new directory."
        )
    project_name = generate_project_name(directory)
    directory.mkdir(parents=True, exist_ok=True)
    for name, entry in entries.items():
        if entry.is_dir():
            shutil.copytree(entry, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        elif name == "Pulumi.yaml":
            (directory / name).write_text(re.sub(r"(?m)^name:.*", f"name: {project_name}", entry.read_text()))
        else:
            shutil.copyfile(entry, directory / name)
    installed_distribution = distribution("tenantry")
    origin = json.loads(installed_distribution.read_text("direct_url.json") or "{}")
    (directory / "requirements.txt").write_text(format_requirements(installed_distribution.version, origin))
    if ".venv" in names_to_create:
        venv.symlink_to(sys.prefix)
    # Optional: `sandbox up` and `sandbox env` also create the dev stack when they run in the project.
    with suppress(OSError):
        Sandbox.from_environment().create_dev_stack(project_name)
        register_project(project_name, directory)
    return project_name


def generate_project_name(directory: Path) -> str:
    """Return the name of `directory` as a slug with a random suffix.

    The suffix is needed because projects with the same name share their stacks on a backend.
    """
    ascii_name = unicodedata.normalize("NFKD", directory.resolve().name).encode("ascii", "ignore").decode()
    prefix = "-".join(re.findall(r"[a-z0-9]+", ascii_name.lower()))[:MAX_NAME_PREFIX_LENGTH].rstrip("-")
    return f"{prefix or 'platform'}-{secrets.token_hex(5)}"


def format_requirements(version: str, origin: dict[str, Any]) -> str:
    """Return a requirements.txt that pins `version`. `origin` is pip's direct_url.json, or empty.

    It always names a source, so pip never looks the name up in a public index.
    """
    if not origin:
        source = (
            "# Copy the wheel to this path. If a private index serves it, replace the line with that index.\n"
            f"./vendor/tenantry-{version}-py3-none-any.whl"
        )
    elif vcs := origin.get("vcs_info"):
        source = f"tenantry @ {vcs['vcs']}+{strip_credentials(origin['url'])}@{vcs['commit_id']}"
    else:
        source = f"tenantry @ {strip_credentials(origin['url'])}"
    return f"{source}\n{PIN_COMMENT}\ntenantry=={version}\n"

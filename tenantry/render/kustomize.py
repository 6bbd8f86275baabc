"""Runs the pinned Kustomize binary."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.urls import redact_urls

TIMEOUT_SECONDS = 1800  # a build's time grows quadratically with its objects
MEMORY_DIRECTORY = Path("/dev/shm")
# Kustomize quotes whole objects and patches, which can contain secrets.
QUOTED_CONTENT_PATTERN = re.compile(r'(?s)map\[string\]interface \{\}\{.*\}|\[patch: ".*"\]|`[^`]*`')


def run_build(directory: Path, *, uses_helm: bool = False) -> bytes:
    """Return the output of `kustomize build` for `directory`, or raise TenantryError.

    With `uses_helm`, its `helmCharts` are rendered by the pinned Helm.
    """
    options = ["--load-restrictor=LoadRestrictionsNone", "--enable-helm"]
    options += [f"--helm-command={toolchain.find_binary('helm')}"] if uses_helm else []
    try:
        result = subprocess.run(
            [toolchain.find_binary("kustomize"), "build", *options, directory.absolute()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TenantryError(f"Kustomize timed out after {TIMEOUT_SECONDS} s") from None
    if result.returncode:
        message = result.stderr.decode(errors="replace").split("Error: ", 1)[-1].strip().rstrip(".")
        raise TenantryError(redact_urls(QUOTED_CONTENT_PATTERN.sub("(content omitted)", message)))
    return result.stdout


def build_from_contents(
    directory: Path, content_by_path: Mapping[Path, bytes], *, uses_helm: bool = False
) -> bytes:
    """Like `run_build`, but read the files from `content_by_path`, which can contain secrets.

    They are written to a private temporary directory, which is in memory if the system has one.
    """
    parent = MEMORY_DIRECTORY if os.access(MEMORY_DIRECTORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="tenantry-", dir=parent) as root:

        def get_temporary_path(path: Path) -> Path:
            return Path(root + os.path.normpath(path.absolute()))

        try:
            for path, content in content_by_path.items():
                if (copy := get_temporary_path(path)).exists() and copy.read_bytes() != content:
                    raise TenantryError(
                        f"{os.path.normpath(path)} is two files, through `..` in a symlinked directory, "
                        "which a build with encrypted files cannot tell apart. Refer to the link's target"
                    )
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
            return run_build(get_temporary_path(directory), uses_helm=uses_helm)
        except (OSError, TenantryError) as error:
            raise TenantryError(str(error).replace(root, "")) from None

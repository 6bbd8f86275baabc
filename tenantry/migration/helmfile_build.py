"""Runs `helmfile build`, which prints each state file after its templating."""

import glob
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import parse_values
from tenantry.kube.model.objects import Object
from tenantry.urls import redact_urls

EMBED_OPTION = "--embed-values"
SOURCE_COMMENT_PATTERN = re.compile(r"(?m)^---\n#  Source: (.*)\n")


@dataclass(frozen=True)
class HelmfileState:
    directory: Path
    content: Object

    def list_files(self, pattern: str) -> list[Path]:
        names = glob.glob(pattern, root_dir=self.directory)  # noqa: PTH207 (it can be absolute)
        return [self.directory / name for name in sorted(names)]


@dataclass
class HelmfileBuilder:
    """Builds the helmfile `file`, or the default one, for `environment`."""

    file: Path | None
    environment: str

    def build_states(self, *options: str) -> list[HelmfileState]:
        """Return the state files from `helmfile build` with `options`. Raise TenantryError if that fails."""
        return _run_build(self.file, self.environment, options)

    def embed_values(self, state: HelmfileState, release: Object) -> list[Any]:
        """Return the `values` of `release`, which is in `state`, with each file replaced by its content."""
        # A glob or a missing file in any release fails the build of all, so then only this one is built.
        for built in self._embedded_states or self.build_states(
            EMBED_OPTION, f"--selector=name={release['name']}"
        ):
            is_same_file = built.directory == state.directory and built.content.get(
                "filepath"
            ) == state.content.get("filepath")
            for other in (built.content.get("releases") or ()) if is_same_file else ():
                if all(
                    other.get(key) in (None, release.get(key)) for key in ("name", "namespace", "kubeContext")
                ):
                    return list(other["values"])
        raise TenantryError("helmfile build does not print its values")

    @cached_property
    def _embedded_states(self) -> list[HelmfileState]:
        with suppress(TenantryError):
            return self.build_states(EMBED_OPTION)
        return []


def _run_build(file: Path | None, environment: str, options: Sequence[str]) -> list[HelmfileState]:
    if not (binary := shutil.which("helmfile")):
        raise TenantryError("`helmfile` is not on PATH. Install it.")
    arguments = [f"--environment={environment}", *([f"--file={file}"] if file else [])]
    arguments += [] if shutil.which("helm") else [f"--helm-binary={toolchain.find_binary('helm')}"]
    result = subprocess.run(
        [binary, *arguments, "build", *options], stdin=subprocess.DEVNULL, capture_output=True
    )
    if result.returncode:
        # The lines before the error can quote a template, with its secrets.
        stderr = result.stderr.decode(errors="replace").strip()
        match = re.search(r"(?m)^(in |err).*(\n  line .*)?", stderr)
        cause = " ".join((match[0] if match else stderr.rpartition("\n")[2]).split())
        raise TenantryError(f"helmfile build failed for environment {environment}: {redact_urls(cause)}")
    _, *parts = SOURCE_COMMENT_PATTERN.split(result.stdout.decode())
    return [
        HelmfileState(Path(source).resolve().parent, content)
        for source, text in zip(parts[::2], parts[1::2], strict=True)
        for _, content in parse_values(text.encode(), f"the build of {source}")
    ]

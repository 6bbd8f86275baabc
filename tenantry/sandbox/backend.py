"""Reads and writes the sandbox's Pulumi file backend."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tenantry.filesystem import write_private

DEV_STACK = "dev"


@dataclass(frozen=True)
class Backend:
    directory: Path

    def has_stack(self, project_name: str, stack_name: str) -> bool:
        """Return whether the project `project_name` has a checkpoint for `stack_name`, compressed or not."""
        path = self._get_checkpoint_path(project_name, stack_name)
        return any(path.with_name(path.name + suffix).exists() for suffix in ("", ".gz", ".zst"))

    def ensure_dev_stack(self, project_name: str) -> None:
        """Create an empty dev stack for `project_name`, unless it exists.

        Without a terminal, `pulumi up --stack dev` does not offer to create the stack. `pulumi stack init`
        would need the toolchain, and would replace the stack file's secrets provider.
        """
        if not (metadata_path := self.directory / ".pulumi/meta.yaml").exists():
            write_private(metadata_path, "version: 1\n")
        if not self.has_stack(project_name, DEV_STACK):
            checkpoint = {"version": 3, "checkpoint": {"stack": f"organization/{project_name}/{DEV_STACK}"}}
            write_private(self._get_checkpoint_path(project_name, DEV_STACK), json.dumps(checkpoint))

    def list_checkpoints(self) -> list[Path]:
        """Return the path of each stack's current checkpoint."""
        stacks_directory = self.directory / ".pulumi/stacks"
        return sorted([*stacks_directory.glob("*/*.json"), *stacks_directory.glob("*/*.json.gz")])

    def list_state_files(self) -> list[Path]:
        """Return the paths of all checkpoints, their backups, and the update history."""
        paths = self.directory.glob(".pulumi/**/*.json*")
        return sorted(path for path in paths if path.is_file() and path.suffix != ".attrs")

    def find_running_update(self) -> int | None:
        """Return the PID of a Pulumi process that holds a stack lock, or None. Stale locks are ignored."""
        for path in self.directory.glob(".pulumi/locks/**/*.json"):
            with suppress(OSError, ValueError, KeyError, psutil.Error):
                process = psutil.Process(json.loads(path.read_bytes())["pid"])
                if process.name().startswith("pulumi") and process.status() != psutil.STATUS_ZOMBIE:
                    return process.pid
        return None

    def _get_checkpoint_path(self, project_name: str, stack_name: str) -> Path:
        return self.directory / ".pulumi/stacks" / project_name / f"{stack_name}.json"

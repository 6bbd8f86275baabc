"""What an importer produces: a unit for each release or directory on each cluster, and a report."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.helm.chart_loader import ChartSource
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.migration.overlay import Overlay
from tenantry.migration.spec_reader import SpecReader

MAX_KEY_LENGTH = 53


@dataclass(eq=False)
class ImportedUnit:
    origin: str  # names it in the report, as in "HelmRelease shop/web"
    name: str  # its preferred key
    cluster: str
    settings: Object = field(default_factory=dict)  # keys of the stack file
    dependencies: list["ImportedUnit"] = field(default_factory=list)
    # What is missing from it. Adopting it would then change live objects, so it is written as suspended.
    blockers: list[str] = field(default_factory=list)

    @contextmanager
    def block_on_error(self) -> Iterator[None]:
        """Record a TenantryError or OSError as a blocker."""
        try:
            yield
        except ClusterUnreachableError:
            raise
        except TenantryError as error:
            self.blockers.append(str(error).rstrip("."))
        except OSError as error:
            self.blockers.append(f"{error.filename} cannot be read: {error.strerror}")


@dataclass(eq=False)
class ImportedSet(ImportedUnit):
    """A Kustomize directory if it has `path` or `overlay`, or else a manifest set. Paths are absolute."""

    path: Path | None = None
    overlay: Overlay | None = None
    files: list[Path] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # its `envsubst`


@dataclass(eq=False)
class ImportedRelease(ImportedUnit):
    release: str = ""
    namespace: str = ""
    chart: ChartSource = field(default_factory=ChartSource)  # its path is absolute
    archive: bytes = b""  # of a chart that has no source
    values: dict[str, Any] = field(default_factory=dict)
    integer_paths: set[KeyPath] = field(default_factory=set)  # of the values that `--set` has typed
    secret_paths: set[KeyPath] = field(default_factory=set)


@dataclass
class ImportResult:
    units: list[ImportedUnit] = field(default_factory=list)
    # The values that were read from a Secret or decrypted.
    secrets: set[str] = field(default_factory=set, repr=False)
    origins_by_omission: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    origins_by_note: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The commands that stop the previous controller, and that then delete its objects.
    stop_commands: list[str] = field(default_factory=list)
    cleanup_commands: list[str] = field(default_factory=list)

    def add_omission(self, origin: str, description: str) -> None:
        """Record that `description`, a part of `origin`, is not translated."""
        self.origins_by_omission[description].add(origin)

    def add_note(self, origin: str, note: str) -> None:
        self.origins_by_note[note].add(origin)

    def add_unread_fields(self, origin: str, spec: SpecReader) -> None:
        """Record each field of `spec` that was not read as an omission of `origin`."""
        for path in spec.list_unread_paths():
            self.add_omission(origin, path)

    def add_controller_commands(self, context: str, ref: ObjectRef, stop_patch: Object | None) -> None:
        """Add the commands that patch the object `ref` on `context` with `stop_patch`, and that delete it.

        Without a patch, it is stopped by deleting it, but not its dependents.
        """
        kubectl = ["kubectl", f"--context={context}", f"--namespace={ref.namespace}"]
        name = f"{ref.kind.lower()}.{ref.group}/{ref.name}"
        if not stop_patch:
            self.stop_commands.append(shlex.join([*kubectl, "delete", name, "--cascade=orphan"]))
            return
        patch_option = f"--patch={json.dumps(stop_patch, separators=(',', ':'))}"
        self.stop_commands.append(shlex.join([*kubectl, "patch", name, "--type=merge", patch_option]))
        self.cleanup_commands.append(shlex.join([*kubectl, "delete", name]))


def build_key(name: str) -> str:
    """Return `name` as a key of the stack file, which is also a valid label value and file name."""
    key = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return (key if key[:1].isalpha() else f"x-{key}")[-MAX_KEY_LENGTH:].strip("-")

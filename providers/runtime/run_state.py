"""State that the providers share during one Pulumi operation, which is the lifetime of their process."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tenantry.kube.client.credentials import CredentialCache
from tenantry.kube.diff.redaction import Redactor


@dataclass(repr=False)
class RunState:
    # The secrets of every resource that the engine sends are registered here.
    redactor: Redactor = field(default_factory=Redactor)
    # Avoids rerunning an exec plugin, which can take a second, for each resource on a cluster.
    credential_cache: CredentialCache = field(default_factory=CredentialCache)
    # A replacement, or a resource under a new name, is created before the old one is deleted. That delete
    # must keep the objects and the files that this run declares.
    is_stack_declared: bool = False
    declared_files: set[Path] = field(default_factory=set)
    deleted_owners: set[str] = field(default_factory=set)  # inventory entries that a destroy can skip


@cache
def get_run_state() -> RunState:
    """Return the state of this process. Providers use `Provider.run_state` or `ProviderRequest.run_state`."""
    return RunState()

"""The plan of an update, in the serializable form that the Pulumi program sends to the provider.

Only the run that encodes a payload decodes it, so its format can change between releases.
"""

import msgspec

from tenantry.graph.scheduler import Constraint
from tenantry.kube.engine.payload import ApplyPayload
from tenantry.rollout.payload import RolloutPayload
from tenantry.rollout.release_record import ReleaseRecord


class GrantsPayload(msgspec.Struct, frozen=True, array_like=True):
    """The grants of edge nodes, to wait for once their roles are written."""

    grants: str  # as `pack_grants` encodes them
    timeout: float
    is_changed: bool  # they differ from those that an update last confirmed


class SetJobPayload(msgspec.Struct, frozen=True, array_like=True):
    """The changes of one job of a component other than an app, or of any component that is removed."""

    owner: str
    unit: str
    changes: ApplyPayload
    records_with_hooks: list[ReleaseRecord] = msgspec.field(default_factory=list)  # the releases to uninstall
    grants: GrantsPayload | None = None


class AppPayload(msgspec.Struct, frozen=True, array_like=True):
    unit: str
    owners: dict[str, str]  # by cluster
    rollout: RolloutPayload | None
    history: str  # the encoded RevisionHistory to store if the rollout succeeds


class UpdatePayload(msgspec.Struct, frozen=True, array_like=True):
    set_jobs: dict[str, SetJobPayload]  # by job name
    apps: dict[str, AppPayload]  # by app name
    constraints: list[Constraint]
    removed_owners: list[str]  # the inventory entries that have no objects once their jobs have succeeded


class Failure(msgspec.Struct, frozen=True, array_like=True):
    message: str
    halted_keys: list[str]  # the nodes that it leaves partly applied
    unpruned_keys: list[str] = []  # the nodes that are applied, but whose deletes it has stopped

"""The typed payload of a `Change`: one class for each operation, with only the data that it needs."""

from typing import TYPE_CHECKING

from msgspec import Struct

from tenantry.kube.model.deletion_policy import TeardownSpec
from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.merge import ClientSideUpdate
from tenantry.kube.model.objects import Object
from tenantry.kube.model.purge_rule import PurgeRule


class _Tagged(Struct, frozen=True, tag=True):
    """Encodes with its class name, so that a member of `Operation` decodes to the same class."""

    if TYPE_CHECKING:  # otherwise mypy accepts any arguments for a subclass without fields

        def __init__(self) -> None: ...


class Write(_Tagged, frozen=True):
    """A server-side apply of `body`, which gets the owner label and `digest`."""

    body: Object
    digest: str


class Create(Write, frozen=True):
    """Create an object that does not exist, or that is terminating."""


class Replace(Write, frozen=True):
    """Delete the live object and create it again, because an immutable field changes."""


class WriteInPlace(Write, frozen=True):
    """A write to the live object that leaves the `ignored` fields. `client_side` has to precede the apply."""

    ignored: IgnoredFields = IgnoredFields()
    client_side: ClientSideUpdate | None = None


class Update(WriteInPlace, frozen=True):
    """Update an object that the stack owns."""


class Adopt(WriteInPlace, frozen=True):
    """Update an object that the stack does not own, and take over its fields from other managers."""


class Await(_Tagged, frozen=True):
    """Wait for an object that an earlier run applied, then record its `digest`.

    `applied_body` is set only if it has removal annotations, which are recorded too.
    """

    digest: str
    applied_body: Object | None = None


class Patch(_Tagged, frozen=True):
    """Send `merge_patch` to an object of any owner. With an `adoption_digest`, the set becomes its owner."""

    merge_patch: Object
    adoption_digest: str = ""


class Reclaim(_Tagged, frozen=True):
    """Restore the ownership metadata of an object that is about to be deleted."""

    labels: dict[str, str]
    annotations: dict[str, str]


class DeleteUnowned(_Tagged, frozen=True):
    """Delete an object without an ownership check, before any write."""


class Purge(_Tagged, frozen=True):
    """Delete an object that matches `rule`, and any other match that appears in the meantime."""

    rule: PurgeRule


class PurgeAccount(_Tagged, frozen=True):
    """Delete an account workspace, as part of the `Teardown` of its tenant."""


class Retire(_Tagged, frozen=True):
    """Delete an object that the set owns and no longer declares."""


class Teardown(_Tagged, frozen=True):
    """Delete a tenant's workspace, after the accounts and components that `spec` selects."""

    spec: TeardownSpec


class Orphan(_Tagged, frozen=True):
    """Remove the ownership metadata, and keep the object."""


WriteOperation = Create | Replace | Update | Adopt
DeleteOperation = DeleteUnowned | Purge | PurgeAccount | Retire | Teardown
Operation = WriteOperation | DeleteOperation | Await | Patch | Reclaim | Orphan


def get_applied_body(operation: Operation) -> Object | None:
    """Return the object that `operation` applies or awaits, or None if it does not have it."""
    if isinstance(operation, Await):
        return operation.applied_body
    return operation.body if isinstance(operation, Write) else None

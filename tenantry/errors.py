"""Expected errors. Their messages are user-facing, and are printed without a traceback."""

import os
from collections.abc import Iterable
from enum import Enum, auto
from textwrap import indent
from typing import Protocol

MAX_REPORTED_ERRORS = 50


class TenantryError(Exception):
    """An expected error that the user can act on.

    `message` states the cause and the next step. `str(error)` prefixes it with `cluster`, if that is set.
    """

    def __init__(self, message: str, *, cluster: str = "") -> None:
        super().__init__(f"cluster {cluster}: {message}" if cluster else message)
        self.message = message
        self.cluster = cluster

    def format_for_cluster(self, cluster: str) -> str:
        """Format this error for embedding in a message that already names `cluster`."""
        return self.message if self.cluster == cluster else str(self)

    def list_object_errors(self) -> list["ObjectError"]:
        """Return every ObjectError that this error is or contains, at any depth."""
        return []


class ObjectIdentity(Protocol):
    """The fields of an object reference, whose class is in a layer above this module."""

    @property
    def group(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


class Cause(Enum):
    """The category of an ObjectError."""

    UNKNOWN_KIND = auto()  # the cluster does not serve the object's kind at its version
    INVALID_DECLARATION = auto()  # a duplicate, or inconsistent with the rest of the stack
    NOT_OWNED = auto()  # the live object is unowned, or owned by another stack
    REJECTED = auto()  # the API server rejects the dry run
    DATA_LOSS = auto()  # the change would delete data or a protected object
    MIGRATION_BLOCKED = auto()  # the live object prevents the takeover of an existing installation
    WRITE_FAILED = auto()  # an apply, patch or delete has failed
    FAILED = auto()  # the object reports a terminal failure
    NOT_READY = auto()  # the object is not ready, or was not before its timeout
    NOT_DRAINED = auto()  # the workload still had pods at its timeout
    NOT_DELETED = auto()  # the object is terminating, or still existed at its timeout


class ObjectError(TenantryError):
    """An error about the object `ref` on `cluster`. Branch on `ref` and `cause`, never on `message`."""

    def __init__(self, cluster: str, ref: ObjectIdentity, cause: Cause, message: str) -> None:
        super().__init__(message, cluster=cluster)
        self.ref = ref
        self.cause = cause

    def with_prefix(self, prefix: str) -> "ObjectError":
        """Return a copy whose message starts with `prefix`."""
        return ObjectError(self.cluster, self.ref, self.cause, prefix + self.message)

    def list_object_errors(self) -> list["ObjectError"]:
        return [self]


class AggregateError(TenantryError):
    """Reports the member `errors` in one `message`, and keeps them."""

    def __init__(self, message: str, errors: Iterable[TenantryError], *, cluster: str = "") -> None:
        super().__init__(message, cluster=cluster)
        self.errors = list(errors)

    def list_object_errors(self) -> list[ObjectError]:
        return [object_error for error in self.errors for object_error in error.list_object_errors()]


class ClusterUnreachableError(TenantryError):
    """A cluster did not respond, or rejected the credentials.

    This never implies that its objects are deleted.
    """


class ClusterIdentityError(TenantryError):
    """A kubeconfig context points to a different cluster than the one recorded in the state."""


class HelmError(TenantryError):
    """A chart's templates failed to render. The message is Helm's, and can quote any value."""


def raise_errors(prefix: str, messages: Iterable[str]) -> None:
    """Raise one TenantryError that lists all `messages` after `prefix`, if there are any."""
    if combined_message := format_errors(prefix, messages):
        raise TenantryError(combined_message)


def raise_cluster_errors(cluster: str, errors: Iterable[TenantryError]) -> None:
    """Raise one AggregateError for all `errors` on `cluster`, if there are any."""
    if members := list(errors):
        raise AggregateError(_join_messages(error.message for error in members), members, cluster=cluster)


def format_cluster_errors(cluster: str, errors: Iterable[TenantryError]) -> str:
    """Return the string of the error that `raise_cluster_errors` raises, or "" if `errors` is empty."""
    return format_errors(f"cluster {cluster}", (error.message for error in errors))


def format_errors(prefix: str, messages: Iterable[str]) -> str:
    """Return `prefix` followed by the deduplicated `messages`, or "" if there are none."""
    combined_message = _join_messages(messages)
    return f"{prefix}: {combined_message}" if combined_message else ""


def _join_messages(messages: Iterable[str]) -> str:
    unique_messages = list(dict.fromkeys(messages))
    if len(unique_messages) <= 1:
        return "".join(unique_messages)
    reported_messages = unique_messages if is_full_output() else unique_messages[:MAX_REPORTED_ERRORS]
    lines = [f"- {indent(message, '  ').lstrip()}" for message in reported_messages]
    if len(unique_messages) > len(reported_messages):
        lines.append(
            f"and {len(unique_messages) - len(reported_messages):,} more (TENANTRY_PLAN=full shows all)"
        )
    return "\n".join([f"{len(unique_messages):,} errors", *lines])


def is_full_output() -> bool:
    """Return whether TENANTRY_PLAN=full disables the truncation of output."""
    return os.environ.get("TENANTRY_PLAN") == "full"


def escape_pulumi_markup(message: str) -> str:
    """Escape `<{%…%}>` in `message`, which Pulumi would interpret as a color directive."""
    return message.replace("<{%", "<{\u200b%")

"""The deletion policy and teardown spec of a tenant's workspace, which apply once it is no longer declared.

They are two annotations on the workspace, so they persist as long as it does, also across failed runs, and
are a stored format. They are valid only while Tenantry's field manager owns them: if another manager edits
one, the workspace is retained.
"""

from collections.abc import Callable, Collection
from enum import StrEnum
from typing import NamedTuple

import msgspec

from tenantry.kube.model import ownership
from tenantry.kube.model.objects import NAMESPACE, WORKSPACE, Object, ObjectRef, get_annotations, get_nested
from tenantry.kube.model.ownership import FIELD_MANAGER

RETAINED_REASON = "it is retained"


class DeletionPolicy(StrEnum):
    DELETE = "delete"  # with its contents. An object with this policy is deleted even in a retained workspace
    PROTECT = "protect"
    RETAIN = "retain"
    WITH_NAMESPACE = "with-namespace"  # on an object: it does not block the deletion of its Namespace


class Removal(NamedTuple):
    """The removal of a unit, or of a part of it, that has `retain` or `protect`."""

    unit: str
    policy: DeletionPolicy


# Takes the ref of an owned object that is no longer declared, and the live object.
RemovalLookup = Callable[[ObjectRef, Object], Removal | None]


class TeardownSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tenant: str = msgspec.field(name="tenant")  # workspaces with the same tenant are deleted together
    # Kinds whose objects are deleted first.
    component_kinds: list[str] = msgspec.field(name="components", default_factory=list)
    # A label selector for the sibling account workspaces, which are deleted before those objects.
    account_selector: str = msgspec.field(name="accounts", default="")
    # On kcp, the name of the child workspace that the stack owns.
    child_workspace: str = msgspec.field(name="child", default="")

    @property
    def type_label(self) -> str:
        """The label with the workspace type of a Namespace, which has no `spec.type`.

        It has the same prefix as the first label in `account_selector`.
        """
        first_label = self.account_selector.partition("=")[0]
        prefix, separator, _ = first_label.rpartition("/")
        return f"{prefix}{separator}workspace-type"

    def build_annotations(self, policy: DeletionPolicy) -> dict[str, str]:
        """Return the annotations that store `policy` and this spec."""
        return {
            ownership.ON_REMOVAL_ANNOTATION: policy.value,
            ownership.TEARDOWN_ANNOTATION: msgspec.json.encode(self).decode(),
        }


def select_strictest_policy(policies: Collection[DeletionPolicy]) -> DeletionPolicy:
    """Return PROTECT or else RETAIN if `policies` has it, or else DELETE."""
    strict_policies = (DeletionPolicy.PROTECT, DeletionPolicy.RETAIN)
    return next((policy for policy in strict_policies if policy in policies), DeletionPolicy.DELETE)


def get_deletion_policy(live: Object) -> str:
    """Return the deletion policy of `live`, or "" if it has none that Tenantry wrote.

    For a tenant's workspace, return RETAIN if either annotation is missing or was edited.
    """
    if not _is_tenant_workspace(live):
        return _get_owned_annotation(live, ownership.ON_REMOVAL_ANNOTATION)
    return (
        _get_owned_annotation(live, ownership.TEARDOWN_ANNOTATION)
        and _get_owned_annotation(live, ownership.ON_REMOVAL_ANNOTATION)
    ) or DeletionPolicy.RETAIN


def get_teardown_spec(live: Object) -> TeardownSpec | None:
    """Return the teardown spec of `live`, or None if it is not a tenant's workspace."""
    if not _is_tenant_workspace(live):
        return None
    encoded_spec = _get_owned_annotation(live, ownership.TEARDOWN_ANNOTATION)
    return (
        msgspec.json.decode(encoded_spec, type=TeardownSpec)
        if encoded_spec
        else TeardownSpec(str(ObjectRef.from_object(live)))
    )


def follows_namespace(obj: Object) -> bool:
    """Return whether `obj` has the deletion policy WITH_NAMESPACE."""
    return get_annotations(obj).get(ownership.ON_REMOVAL_ANNOTATION) == DeletionPolicy.WITH_NAMESPACE


def is_grant(obj: Object) -> bool:
    """Return whether `obj` grants access.

    A grant is updated or deleted first, so that no unrelated error prevents revocation.
    """
    return get_annotations(obj).get(
        ownership.ON_REMOVAL_ANNOTATION
    ) == DeletionPolicy.DELETE and not _is_tenant_workspace(obj)


def _is_tenant_workspace(live: Object) -> bool:
    has_removal_annotation = (
        not get_annotations(live)
        .keys()
        .isdisjoint([ownership.ON_REMOVAL_ANNOTATION, ownership.TEARDOWN_ANNOTATION])
    )
    return has_removal_annotation and ObjectRef.from_object(live).group_kind in (NAMESPACE, WORKSPACE)


def _get_owned_annotation(live: Object, key: str) -> str:
    """Return the annotation `key` of `live` if Tenantry's field manager owns it, or else ""."""
    own_entries = (
        entry
        for entry in live["metadata"].get("managedFields") or []
        if entry.get("manager") == FIELD_MANAGER
    )
    is_owned = any(
        get_nested(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{key}") is not None
        for entry in own_entries
    )
    return get_annotations(live).get(key, "") if is_owned else ""

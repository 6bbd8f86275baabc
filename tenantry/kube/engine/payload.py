"""The plan for one cluster, in the serializable form that the Pulumi program sends to a provider.

Only the run that encodes a payload decodes it, so its format can change between releases.
"""

from collections import UserList
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import msgspec
import orjson

from tenantry.kube.engine.plan_workspaces import ClusterPlan
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject
from tenantry.kube.model.objects import GroupKind, Object
from tenantry.kube.model.operations import Operation
from tenantry.kube.model.purge_rule import PurgeRule

T = TypeVar("T")


class ChangeList(UserList[Change]):
    """The changes in a payload. They are encoded without the fields that only the preview uses."""


class WorkspaceDeclaration(msgspec.Struct, frozen=True, array_like=True):
    """The fields of a `Declaration` that the provider needs to replan a kcp workspace."""

    objects: list[tuple[Object, str, ApplyOptions]]
    purge_rules: Sequence[PurgeRule]
    timeout: float
    is_retained: bool

    @classmethod
    def from_declaration(cls, declaration: Declaration) -> Self:
        """Return the serializable subset of `declaration`."""
        objects = [(declared.body, declared.origin, declared.options) for declared in declaration.objects]
        return cls(objects, declaration.purge_rules, declaration.timeout, declaration.is_retained)

    def to_declaration(self) -> Declaration:
        objects = [DeclaredObject(*fields) for fields in self.objects]
        return Declaration(
            objects, purge_rules=self.purge_rules, timeout=self.timeout, is_retained=self.is_retained
        )


class ApplyPayload(msgspec.Struct, frozen=True, array_like=True):
    changes: ChangeList
    isolate_namespace_errors: bool = False
    # kcp only: all declared workspace paths, the declarations of the changed workspaces, and the kinds and
    # namespaces that can contain owned objects.
    workspaces: list[str] = msgspec.field(default_factory=list)
    changed_workspaces: dict[str, WorkspaceDeclaration] = msgspec.field(default_factory=dict)
    kinds: frozenset[GroupKind] = frozenset()
    namespaces: frozenset[str] = frozenset()

    @classmethod
    def from_plan(cls, plan: ClusterPlan) -> Self:
        """Return the payload for `plan`. Workspaces are replanned, so only their reclaims are included."""
        changes = ChangeList(
            change for change in plan.changes if not change.workspace_path or change.action is Action.RECLAIM
        )
        if not plan.workspace_objects and not plan.changed_workspaces:
            return cls(changes, plan.isolate_namespace_errors)
        changed_workspaces = {
            path: WorkspaceDeclaration.from_declaration(plan.changed_workspaces[path])
            for path in plan.changed_workspaces
        }
        return cls(
            changes,
            False,
            sorted(plan.workspace_objects),
            changed_workspaces,
            frozenset(plan.kinds),
            frozenset(plan.namespaces),
        )

    def filter_unplanned_orphans(self, orphaned: list[Change]) -> list[Change]:
        """Return the changes in `orphaned` that the preview has not shown, outside kcp workspaces."""
        planned_refs = {change.ref for change in self.changes if change.action is Action.ORPHAN}
        return [change for change in orphaned if change.ref not in planned_refs and not change.workspace_path]


def encode_payload(payload: object) -> orjson.Fragment:
    """Return `payload`, which can contain a `ChangeList` at any depth, as JSON for a resource input."""
    return orjson.Fragment(msgspec.json.encode(payload, enc_hook=_encode_extension, order="sorted"))


def decode_payload(document: Any, payload_type: type[T]) -> T:
    """Return the parsed JSON `document` as `payload_type`, or raise `msgspec.ValidationError`."""
    return msgspec.convert(document, payload_type, dec_hook=_decode_changes)


def _encode_extension(value: Any) -> Any:
    if not isinstance(value, ChangeList):
        return msgspec.Raw(orjson.dumps(value))  # such as a subclass of str in an object from Python code
    return [
        replace(change, fields=(), contents=(), unlistable_kinds=())
        if change.fields or change.contents or change.unlistable_kinds
        else change
        for change in value
    ]


def _decode_changes(_type: type, document: list[Any]) -> ChangeList:
    return ChangeList(msgspec.convert(document, list[Change[Operation]]))

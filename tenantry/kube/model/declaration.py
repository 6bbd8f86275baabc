"""The engine's input: the objects that a component declares on one cluster, and their apply options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Any

import msgspec

from tenantry.kube.model.change import Change
from tenantry.kube.model.deletion_policy import RemovalLookup
from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.object_rules import NO_RULES, HealthCheck, ObjectRules, ObjectSelector
from tenantry.kube.model.objects import CRD, NAMESPACE, GroupKind, Object, ObjectRef
from tenantry.kube.model.purge_rule import PurgeRule


class ApplyOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # The key path of these options in the stack file, for messages.
    config_path: str = msgspec.field(name="setting", default="")
    namespace: str = msgspec.field(name="namespace", default="default")
    adopt: bool | frozenset[str] = msgspec.field(name="adopt", default=False)
    replace: frozenset[str] = msgspec.field(name="replace", default=frozenset())
    wait: bool = msgspec.field(name="wait", default=True)
    expect_ready: frozenset[str] = msgspec.field(name="expect_ready", default=frozenset())
    timeout: float = msgspec.field(name="timeout", default=300)
    is_confined: bool = msgspec.field(name="confined", default=False)  # to `namespace`
    ignore_rules: tuple[tuple[ObjectSelector, IgnoredFields], ...] = msgspec.field(name="ignore", default=())
    health_checks: tuple[tuple[ObjectSelector, HealthCheck], ...] = msgspec.field(name="health", default=())

    def select_rules(self, ref: ObjectRef) -> ObjectRules:
        """Return the rules for the object `ref`. The first health check that selects it applies."""
        if not (self.ignore_rules or self.health_checks or self.expect_ready):
            return NO_RULES
        ignored = (fields for selector, fields in self.ignore_rules if selector.matches_ref(ref))
        checks = (check for selector, check in self.health_checks if selector.matches_ref(ref))
        return ObjectRules(
            reduce(or_, ignored, IgnoredFields()), next(checks, None), ref.kind in self.expect_ready
        )

    def allows_adoption(self, ref: ObjectRef) -> bool:
        """Return whether `adopt` permits adopting the object `ref`."""
        return self.adopt if isinstance(self.adopt, bool) else str(ref) in self.adopt


@dataclass(frozen=True)
class DeclaredObject:
    body: Object
    origin: str
    options: ApplyOptions


@dataclass(frozen=True)
class AdoptionDecision:
    """Overrides `ApplyOptions.adopt` for one live object that the set does not own."""

    is_allowed: bool
    reason: str = ""  # for a rejection; it follows the object's name in the error message


# Takes the ref, body and options of a declared object, and the live object.
# A result of None defers to `ApplyOptions.adopt`.
AdoptionCheck = Callable[[ObjectRef, Object, ApplyOptions, Object], AdoptionDecision | None]


@dataclass(frozen=True)
class Declaration:
    """The desired state of one object set, with the options for each phase of the engine."""

    objects: Sequence[DeclaredObject] = ()
    # Patches and deletes of unowned objects, which precede every write.
    pre_apply_changes: Sequence[Change] = ()
    notes: Sequence[str] = ()  # printed with the plan
    workspace_declarations: Mapping[str, "Declaration"] = field(default_factory=dict)  # by kcp workspace path

    # Apply.
    check_adoption: AdoptionCheck | None = None
    isolate_namespace_errors: bool = False  # an error in one namespace does not block the others
    # Only drift is corrected: no failed Job runs again, and no other tool's fields are taken over.
    is_reconcile: bool = False
    # Also take over the fields that other deployment tools have in objects that are already owned.
    completes_adoptions: bool = False

    # Prune.
    timeout: float = 300  # seconds, for each delete
    purge_rules: Sequence[PurgeRule] = ()
    # Returns True for an undeclared live object that must not be pruned.
    is_prune_exempt: Callable[[Object], bool] | None = None
    is_retained: bool = False  # undeclared objects are orphaned, not deleted
    find_removal: RemovalLookup | None = None
    is_removed: bool = False  # the whole set is removed

    # Objects that the caller writes itself, with the set's owner label.
    transient_objects: Sequence[DeclaredObject] = ()  # created in this run, so the plan validates them
    recreated_objects: Sequence[DeclaredObject] = ()  # deleted first, so the plan lists their dependents
    extra_kinds: frozenset[GroupKind] = frozenset()  # added to the inventory's scope
    extra_namespaces: frozenset[str] = frozenset()  # added to the inventory's scope

    @cached_property
    def prerequisites(self) -> list[DeclaredObject]:
        """The declared Namespaces and CRDs, which other sets can depend on."""
        return [
            item for item in self.objects if ObjectRef.from_object(item.body).group_kind in (NAMESPACE, CRD)
        ]

    @cached_property
    def unscoped_refs(self) -> set[ObjectRef]:
        """The refs of the declared objects, with empty namespaces."""
        return {ObjectRef.from_object(item.body)._replace(namespace="") for item in self.objects}


@dataclass(frozen=True)
class InventoryRecord:
    """The part of an inventory that is in the stack's state. The rest is the objects' ownership metadata."""

    owner: str = ""
    kinds: frozenset[GroupKind] = frozenset()
    namespaces: frozenset[str] = frozenset()
    last_applied: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # see deletion/unlabelled.py

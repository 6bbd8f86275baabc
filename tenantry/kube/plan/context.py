"""The planner's view of one cluster: the desired objects, the live objects, and the set that owns each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from tenantry.errors import Cause, ObjectError
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.deletion.unlabelled import (
    LastApplied,
    is_reclaimable,
    parse_last_applied_key,
    plan_reclaim,
    read_release_entries,
    restore_ownership_metadata,
)
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change
from tenantry.kube.model.declaration import AdoptionDecision, Declaration, InventoryRecord
from tenantry.kube.model.deletion_policy import follows_namespace
from tenantry.kube.model.field_managers import list_previous_managers
from tenantry.kube.model.object_rules import ObjectSelector
from tenantry.kube.model.objects import JOB, ApiResource, Object, ObjectRef, get_condition
from tenantry.kube.model.tool_metadata import is_claimed_by_helm
from tenantry.kube.plan.resolve import DesiredObject, ResourceResolver

ObjectSets = Mapping[str, tuple[Declaration, InventoryRecord]]


class PlanContext:
    def __init__(self, discovery: Discovery, sets: ObjectSets) -> None:
        self.cluster = discovery.cluster
        self.sets = sets
        self.resolver = ResourceResolver(
            discovery, (declared for declaration, _ in sets.values() for declared in declaration.objects)
        )
        self.pre_apply_changes = [
            change for declaration, _ in sets.values() for change in declaration.pre_apply_changes
        ]
        self.desired: dict[ObjectRef, DesiredObject] = {}
        self.transient_objects: dict[ObjectRef, DesiredObject] = {}
        self.declaring_set_by_ref: dict[ObjectRef, str] = {}
        self.live: dict[ObjectRef, Object] = {}
        self.owner_set_by_ref: dict[ObjectRef, str] = {}
        # For each object, the last-applied entry of every set that has recorded a UID for it.
        self.recorded_entries: dict[ObjectRef, dict[str, Sequence[Any]]] = {}
        # For undeclared objects only. In `live`, their ownership metadata is already restored.
        self.reclaims: dict[ObjectRef, Change] = {}
        self.notes_by_set: defaultdict[str, list[str]] = defaultdict(list)

    def resolve_objects(self) -> Iterator[ObjectError]:
        """Populate `desired` and `transient_objects`. Yield an error for each invalid or duplicate object."""
        for set_name, (declaration, _) in self.sets.items():
            for declared in declaration.objects:
                try:
                    desired = self.resolver.resolve_object(declared)
                except ObjectError as error:
                    yield error
                    continue
                if duplicate := self.desired.get(desired.ref):
                    message = (
                        f"{desired.ref} is declared twice, in {duplicate.origin} and in {desired.origin}."
                    )
                    yield ObjectError(
                        self.cluster, desired.ref, Cause.INVALID_DECLARATION, f"{message} Remove one."
                    )
                self.desired[desired.ref], self.declaring_set_by_ref[desired.ref] = desired, set_name
            for declared in declaration.transient_objects:
                try:
                    desired = self.resolver.resolve_object(declared)
                    self.transient_objects[desired.ref] = desired
                except ObjectError as error:
                    yield error

    def set_live_objects(self, live_objects: dict[ObjectRef, Object]) -> None:
        """Store `live_objects`, and assign each to the set that its ownership metadata names.

        `add_unlabelled_objects` assigns the objects that have lost that metadata.
        """
        self.live = live_objects
        set_by_owner = {record.owner: set_name for set_name, (_, record) in self.sets.items()}
        for ref, live in live_objects.items():
            owner = ownership.get_owner(ref, live)
            if owner and owner in set_by_owner:
                self.owner_set_by_ref[ref] = set_by_owner[owner]
        for set_name, (_, record) in self.sets.items():
            self._add_recorded_entries(set_name, record.last_applied)
        for ref, set_name in self.owner_set_by_ref.items():
            if (
                ref.kind == "Secret"
                and ref not in self.desired
                and not self.is_prune_exempt(live_objects[ref])
            ):
                self._add_recorded_entries(set_name, read_release_entries(live_objects[ref]))

    def list_missing_recorded(self) -> dict[ObjectRef, ApiResource]:
        """Return the undeclared objects that have a recorded UID but were in no label-selected list."""
        missing = {}
        for ref in self.recorded_entries.keys() - self.live.keys() - self.desired.keys():
            records = (self.sets[set_name][1] for set_name in self.recorded_entries[ref])
            is_in_scope = any(
                ref.group_kind in record.kinds and (not ref.namespace or ref.namespace in record.namespaces)
                for record in records
            )
            if is_in_scope and (api := self.resolver.discovery.get_preferred_resource(ref.group_kind)):
                missing[ref] = api
        return missing

    def add_unlabelled_objects(self, unlabelled_objects: Mapping[ObjectRef, Object]) -> None:
        """Assign each object that has lost its ownership metadata to the set that recorded its UID.

        `unlabelled_objects` are the live objects for the result of `list_missing_recorded`.
        """
        for ref, entries in self.recorded_entries.items():
            if ref in self.owner_set_by_ref and ref in self.desired:
                continue
            if not (live := self.live.get(ref) or unlabelled_objects.get(ref)):
                continue
            if (
                ref in self.desired
                and not ownership.get_owner(ref, live)
                and live["metadata"]["uid"] in self.get_last_applied(ref)
            ):
                self.owner_set_by_ref[ref] = self.declaring_set_by_ref[ref]
                continue
            for set_name, entry in entries.items():
                owner = self.sets[set_name][1].owner
                if self.owner_set_by_ref.get(ref, set_name) != set_name or not is_reclaimable(
                    live, entry[0], [owner]
                ):
                    continue
                self.owner_set_by_ref[ref], self.live[ref] = set_name, live
                api = self.resolver.discovery.resources_by_kind[ref.group_kind][0]
                if ref not in self.desired and (reclaim := plan_reclaim(api, live, owner, entry)):
                    self.reclaims[ref], self.live[ref] = reclaim, restore_ownership_metadata(live, reclaim)

    def is_prune_exempt(self, live: Object) -> bool:
        """Return whether any set exempts `live` from pruning."""
        owner_set = self.owner_set_by_ref.get(ObjectRef.from_object(live))
        # The owner's exemption is first, as it almost always decides.
        sets = chain([self.sets[owner_set]] if owner_set is not None else [], self.sets.values())
        return any(
            declaration.is_prune_exempt(live) for declaration, _ in sets if declaration.is_prune_exempt
        )

    def _add_recorded_entries(self, set_name: str, last_applied: LastApplied) -> None:
        for key, entry in last_applied.items():
            workspace_path, ref = parse_last_applied_key(key)
            if not workspace_path:
                self.recorded_entries.setdefault(ref, {})[set_name] = entry

    @cached_property
    def standalone_objects(self) -> dict[ObjectRef, DesiredObject]:
        """The desired objects, except those that are desired only while their Namespace exists."""
        return {ref: desired for ref, desired in self.desired.items() if not follows_namespace(desired.body)}

    def remove_namespace_bound_objects(self, namespaces: Collection[str]) -> list[ObjectRef]:
        """Remove the objects in `namespaces` that are not standalone from `desired`. Return their refs."""
        bound_refs = [
            ref for ref in self.desired if ref.namespace in namespaces and ref not in self.standalone_objects
        ]
        for ref in bound_refs:
            del self.desired[ref]
        return bound_refs

    def check_adoption(self, desired: DesiredObject) -> AdoptionDecision | None:
        """Return the declaring set's decision on adopting the unowned live object of `desired`, or None."""
        ref = desired.ref
        adoption_check = (
            self.sets[self.declaring_set_by_ref[ref]][0].check_adoption
            if ref in self.declaring_set_by_ref
            else None
        )
        return adoption_check(ref, desired.body, desired.options, self.live[ref]) if adoption_check else None

    def list_previous_managers(self, desired: DesiredObject) -> list[str]:
        """Return the field managers of the live object of `desired` whose entries this run takes over."""
        ref, live = desired.ref, self.live[desired.ref]
        declaration, is_owned = self.sets[self.declaring_set_by_ref[ref]][0], ref in self.owner_set_by_ref
        is_adoption = (
            not is_owned
            or ownership.get_applied_fields(live) is None
            or is_claimed_by_helm(desired.body, live)
        )
        if (is_owned and declaration.is_reconcile) or not (is_adoption or declaration.completes_adoptions):
            return []
        managers = list_previous_managers(live, is_adoption=is_adoption)
        return [manager for manager in managers if manager not in desired.ignored.managers]

    def should_rerun(self, ref: ObjectRef) -> bool:
        """Return whether the declared `ref` is a Job that has failed, and that this run runs again."""
        is_failed_job = (
            ref.group_kind == JOB and get_condition(self.live[ref], "Failed").get("status") == "True"
        )
        return is_failed_job and not self.sets[self.declaring_set_by_ref[ref]][0].is_reconcile

    def note_unused_rules(self) -> None:
        """Add a note for each `ignoreDifferences` or `healthChecks` entry that selects no desired object."""
        unused_rules: dict[tuple[str, ObjectSelector], ObjectRef | None] = {}
        for ref, desired in self.desired.items():
            for selector, _ in (*desired.options.ignore_rules, *desired.options.health_checks):
                key = desired.options.config_path, selector
                unused_rules[key] = None if selector.matches_ref(ref) else unused_rules.get(key, ref)
        for (config_path, selector), unit_ref in unused_rules.items():
            if unit_ref:
                self.add_note(unit_ref, f"the rule of {config_path} for {selector} selects no object")

    def add_note(self, ref: ObjectRef, note: str) -> None:
        """Add `note` to the plan of the set that declares `ref`."""
        self.notes_by_set[self.declaring_set_by_ref[ref]].append(note)

    def get_owner_id(self, ref: ObjectRef) -> str:
        """Return the inventory ID of the set that declares `ref`, or a placeholder until it is created."""
        return self.sets[self.declaring_set_by_ref[ref]][1].owner or "new"

    def get_last_applied(self, ref: ObjectRef) -> tuple[Any, ...]:
        """Return the UID and digest that the last successful run recorded for the declared `ref`, or ()."""
        _, record = self.sets[self.declaring_set_by_ref[ref]]
        return tuple(record.last_applied.get(ref.key, ()))

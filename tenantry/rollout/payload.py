"""A rollout's plan, in the serializable form that the Pulumi program sends to a provider."""

from collections import defaultdict
from enum import StrEnum

import msgspec

from tenantry.kube.deletion.unlabelled import parse_last_applied_key
from tenantry.kube.engine.payload import ChangeList
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.declaration import ApplyOptions
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.plan.planner import ObjectSetPlan
from tenantry.rollout.hooks import select_hooks
from tenantry.rollout.release_record import ReleaseEvent, ReleaseRecord, get_record_ref, get_release_key


class OnFailure(StrEnum):
    HALT = "halt"
    ROLLBACK = "rollback"
    CONTINUE = "continue"


class TargetStep(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The part of a rollout that applies to one target."""

    cluster: str = msgspec.field(name="cluster")
    target: str = msgspec.field(name="target")  # its name in messages
    event: ReleaseEvent = msgspec.field(name="event")
    record: ReleaseRecord = msgspec.field(name="record")
    options: ApplyOptions = msgspec.field(name="rules")
    changes: ChangeList = msgspec.field(name="changes", default_factory=ChangeList)
    # Changes to its Namespace and CRDs, which other targets may also need.
    shared_changes: ChangeList = msgspec.field(name="shared", default_factory=ChangeList)
    is_new: bool = msgspec.field(name="new", default=False)  # the release did not exist before this run
    # An earlier attempt at this rollout has modified the release.
    is_resumed: bool = msgspec.field(name="resumed", default=False)

    def select_event_hooks(self, *phases: str) -> list[Document]:
        """Return the hooks that run in `phases` ("pre", "post") of `event`."""
        return [
            hook
            for phase in phases
            for hook in select_hooks(f"{phase}-{self.event}", self.record.current.output.hooks)
        ]

    def index_hooks(self, *phases: str) -> dict[ObjectRef, Object]:
        """Return the hooks of `phases` by ref, as if each kind were namespaced."""
        refs_and_bodies = (
            (ObjectRef.from_object(body), body) for body, _ in self.select_event_hooks(*phases)
        )
        return {
            ref._replace(namespace=ref.namespace or self.record.namespace): body
            for ref, body in refs_and_bodies
        }

    def index_transient_objects(self) -> dict[ObjectRef, Object]:
        """Return the hooks and a placeholder for the record, which the step writes and no set declares."""
        return self.index_hooks("pre", "post") | {self.record_ref: {"metadata": {}}}

    @property
    def record_ref(self) -> ObjectRef:
        return get_record_ref(self.record.namespace, self.record.release)

    def list_prerequisite_changes(self) -> list[Change]:
        """Return the changes that precede the record: the shared ones, and new Namespaces and CRDs."""
        creates = (change for change in self.changes if change.action is Action.CREATE)
        return [
            *self.shared_changes,
            *(c for c in creates if get_stage(c.ref.group_kind) is Stage.PREREQUISITES),
        ]


class PrunePlan(msgspec.Struct, frozen=True, array_like=True):
    """The objects that are retired from one cluster once the rollout has succeeded."""

    changes: ChangeList
    records_with_hooks: list[ReleaseRecord]


class RolloutPayload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    batches: list[list[TargetStep]] = msgspec.field(name="batches")
    # Targets that an earlier attempt at this rollout finished.
    completed_steps: list[TargetStep] = msgspec.field(name="ahead")
    prune_plans: dict[str, PrunePlan] = msgspec.field(name="endings")
    interval: float = msgspec.field(name="interval")
    retire_timeout: float = msgspec.field(name="retire_timeout")
    on_failure: OnFailure = msgspec.field(name="on_failure")
    tolerance: int = msgspec.field(name="tolerance")


def group_changes_by_release(plan: ObjectSetPlan) -> defaultdict[str, list[Change]]:
    """Return the changes of `plan` by release key. Those of no single release have the empty key."""
    changes_by_release: defaultdict[str, list[Change]] = defaultdict(list)
    for change in plan.changes:
        obj = plan.objects.get(change.ref) or plan.owned_objects.get(change.ref)
        changes_by_release[get_release_key(obj) if obj else ""].append(change)
    return changes_by_release


def get_declared_entries(record: ReleaseRecord) -> dict[str, list[str]]:
    """Return `record.last_applied` without the objects that its current render no longer has."""
    declared_refs = {
        ObjectRef.from_object(body)._replace(namespace="") for body, _ in record.current.output.objects
    }
    return {
        key: entry
        for key, entry in record.last_applied.items()
        if parse_last_applied_key(key)[1]._replace(namespace="") in declared_refs
    }

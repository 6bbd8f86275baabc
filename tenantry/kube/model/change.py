"""One step of a plan. `pulumi preview` prints it, and `pulumi up` executes the same step."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, NamedTuple, cast

from typing_extensions import TypeVar

from tenantry.kube.model import operations
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.object_rules import HealthCheck
from tenantry.kube.model.objects import ApiResource, Object, ObjectRef
from tenantry.kube.model.operations import Operation

ProgressCallback = Callable[[str], None]
OperationT = TypeVar("OperationT", bound=Operation)
OperationT_co = TypeVar("OperationT_co", bound=Operation, default=Operation, covariant=True)
DEFAULT_TIMEOUT_SECONDS = 300


class Action(StrEnum):
    PATCH = "patch"  # patch an object of any owner, before all other changes
    RECLAIM = "reclaim"  # restore the ownership metadata of an object that is about to be retired
    DELETE_UNOWNED = "delete-unowned"  # retire an unowned object, before any apply
    PURGE = "purge"  # retire an object of any owner, and any other match of its rule that appears
    CREATE = "create"
    ADOPT = "adopt"
    CHANGE = "change"
    REPLACE = "replace"
    AWAIT = "await"  # applied by a run that did not finish
    ORPHAN = "orphan"  # remove the ownership metadata and keep the object
    RETIRE = "retire"


ACTION_BY_OPERATION: Mapping[type, Action] = {
    operations.Patch: Action.PATCH,
    operations.Reclaim: Action.RECLAIM,
    operations.DeleteUnowned: Action.DELETE_UNOWNED,
    operations.Purge: Action.PURGE,
    operations.PurgeAccount: Action.PURGE,
    operations.Create: Action.CREATE,
    operations.Adopt: Action.ADOPT,
    operations.Update: Action.CHANGE,
    operations.Replace: Action.REPLACE,
    operations.Await: Action.AWAIT,
    operations.Orphan: Action.ORPHAN,
    operations.Retire: Action.RETIRE,
    operations.Teardown: Action.RETIRE,
}


class WaitMode(StrEnum):
    NONE = "none"
    READY = "ready"
    COMPLETE = "complete"  # a Pod must run to completion
    CONDITION = "condition"  # requires a Ready condition with status True


class FieldChange(NamedTuple):
    """One changed field. `old` and `new` are JSON, and must pass the redactor before they are printed."""

    path: str
    old: str
    new: str
    # `key_path` and `whole_values` are inputs of the redactor, which clears them.
    key_path: KeyPath = ()
    whole_values: tuple[str, ...] = ()  # of a multi-line string, of which `old` and `new` have some lines
    line: int = 0  # the first of those lines, counted from 1

    @property
    def location(self) -> str:
        """`path`, with `line` if that is set."""
        return f"{self.path} (line {self.line})" if self.line else self.path


class Dependent(NamedTuple):
    """An object that a delete cascades to through ownerReferences."""

    api: ApiResource
    ref: ObjectRef
    uid: str
    detached_from: tuple[str, ...] = ()  # UIDs of owners. If empty, the garbage collector deletes it


@dataclass(frozen=True, slots=True)
class Change(Generic[OperationT_co]):
    operation: OperationT_co
    api: ApiResource
    ref: ObjectRef
    uid: str = ""  # of the live object that was planned against
    resource_version: str = ""
    wait: WaitMode = WaitMode.READY
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    reason: str = ""
    is_early: bool = False  # runs before the other writes, regardless of its stage
    dependents: tuple[Dependent, ...] = ()
    orphan_reason: str = ""  # if set, the delete has propagationPolicy Orphan
    workspace_path: str = ""  # the object's kcp workspace, relative to the cluster's workspace
    backends: tuple[ObjectRef, ...] = ()  # of the webhooks that admit it. They are awaited first
    health_check: HealthCheck | None = None
    # The remaining fields are used only by the preview.
    fields: tuple[FieldChange, ...] = ()
    contents: tuple[tuple[str, str], ...] = ()  # the kind and name of each object deleted with a workspace
    unlistable_kinds: tuple[str, ...] = ()  # kinds for which `dependents` may be incomplete

    @staticmethod
    def from_live_object(
        operation: OperationT,
        api: ApiResource,
        live: Object,
        *,
        reason: str = "",
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        is_early: bool = False,
        workspace_path: str = "",
    ) -> "Change[OperationT]":
        """Build the change that runs `operation` on `live`, an object of `api`. Keywords set its fields."""
        uid, resource_version = live["metadata"]["uid"], live["metadata"]["resourceVersion"]
        return Change(
            operation,
            api,
            api.get_ref(live),
            uid,
            resource_version,
            reason=reason,
            timeout=timeout,
            is_early=is_early,
            workspace_path=workspace_path,
        )

    @property
    def action(self) -> Action:
        return ACTION_BY_OPERATION[type(self.operation)]

    @property
    def name(self) -> str:
        return f"{self.ref.path} in {self.workspace_path}" if self.workspace_path else self.ref.path


def select_changes(changes: Iterable[Change], *operation_types: type[OperationT]) -> list[Change[OperationT]]:
    """Return the `changes` whose operation is an instance of one of `operation_types`."""
    selected = [change for change in changes if isinstance(change.operation, operation_types)]
    return cast("list[Change[OperationT]]", selected)

"""The phases of applying one list of changes. Before each, a scheduler can make it wait for other lists."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.stages import Stage


class Phase(IntEnum):
    PREREQUISITES = 0  # Namespaces and CRDs
    START = 1  # a release's record and its pre hooks
    CONFIGURATION = 2
    BINDINGS = 3
    WORKLOADS = 4
    CUSTOM_RESOURCES = 5
    API_EXTENSIONS = 6
    READY = 7  # the readiness wait, and a release's post hooks
    RETIRE_EXTENSIONS = 8  # webhook configurations and custom resources, which can need a running operator
    RETIRE_BUILT_IN = 9
    RETIRE_PREREQUISITES = 10


EnterPhase = Callable[[Phase], Awaitable[None]]


async def _enter_without_waiting(_phase: Phase) -> None:
    pass


@dataclass(frozen=True)
class Schedule:
    """Relates one list of changes to the other lists of the same run."""

    enter_phase: EnterPhase = _enter_without_waiting  # returns once the phase may start
    # The UIDs of the objects other than Namespaces and CRDs that the run deletes from the cluster.
    deleted_uids: Mapping[ObjectRef, str] = field(default_factory=dict)


NO_SCHEDULE = Schedule()


def get_write_phase(stage: Stage) -> Phase:
    """Return the phase in which the objects of `stage` are written."""
    return Phase[stage.name]


def get_retire_phase(stage: Stage) -> Phase:
    """Return the phase in which the objects of `stage` are retired."""
    if stage is Stage.PREREQUISITES:
        return Phase.RETIRE_PREREQUISITES
    return Phase.RETIRE_EXTENSIONS if stage >= Stage.CUSTOM_RESOURCES else Phase.RETIRE_BUILT_IN

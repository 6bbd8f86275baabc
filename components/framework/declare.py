"""Collects the objects that the components declare on one cluster, whatever their order in the program."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from components.framework.run_context import RunContext
from components.framework.state import PreviousState, ReleaseData
from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.helm.output import list_defined_resources
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import gather_all_errors, gather_or_cancel, raise_all_errors
from tenantry.kube.deletion.unlabelled import LastApplied
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.kube.model.objects import ApiResource, Object, ObjectRef
from tenantry.state.parser import StoredComponent
from tenantry.update.payload import GrantsPayload


class DeclareStage(Enum):
    """The components of one stage see the Namespaces and CRDs of the stages before it."""

    OBJECTS = auto()
    CHARTS = auto()  # they also see each other's CRDs
    DERIVED = auto()  # objects that depend on all Namespaces or all kinds


class SharedObject(NamedTuple):
    """A Namespace or CRD that a component needs, and declares only if no other component does."""

    declared: DeclaredObject
    is_owned: bool  # the live object has the component's owner label
    note: str = ""  # for the plan, if another component declares it


@dataclass(frozen=True)
class DeclareResult:
    """The result of a component's `declare_objects` for one cluster."""

    declaration: Declaration
    details: Any = None  # component-specific results, passed through to `ComponentPlan.details`
    warnings: Sequence[str] = ()
    plan_texts: Sequence[str] = ()  # changes other than those to objects
    releases: ReleaseData = field(default_factory=ReleaseData)  # the entries to replace in the state
    # Extra objects for policies: those that the component may create later, and those that describe it.
    policy_inputs: Sequence[Object] = ()
    generated_values: frozenset[str] = frozenset()  # strings in the objects that differ in each run
    last_applied: LastApplied | None = None  # if set, the plan uses these entries instead of the stored ones
    shared_objects: Sequence[SharedObject] = ()
    uses_api_group: Callable[[str], bool] = lambda _group: False  # whether the objects vary if it is served
    tenants: str = ""  # the encoded TenantNamespaces of usage profiles
    grants: GrantsPayload | None = None

    def list_prerequisites(self) -> list[DeclaredObject]:
        return [*self.declaration.prerequisites, *(shared.declared for shared in self.shared_objects)]


@dataclass(frozen=True)
class DeclareContext:
    """The read-only inputs from which a component computes its objects for one cluster."""

    client: Client
    discovery: Discovery
    identity: str
    owners: frozenset[str]  # the owner label values of the components that this run plans
    removed_components: frozenset[str]  # the components that the stack no longer declares on the cluster
    state: PreviousState
    run_context: RunContext
    stored: StoredComponent | None = None
    units: Sequence[str] = ()  # the addresses of the component's units to declare
    prerequisites: Sequence[DeclaredObject] = ()  # the Namespaces and CRDs of other components

    @property
    def releases(self) -> ReleaseData:
        return self.state.releases


DeclareFunction = Callable[[DeclareContext], Awaitable[DeclareResult]]


@dataclass(frozen=True)
class Registration:
    """A component on one cluster."""

    component: str
    cluster: str
    units: Sequence[str]
    declare: DeclareFunction
    stage: DeclareStage = DeclareStage.OBJECTS
    # It can have several units. Each object is then of the unit that its `config_path` names.
    is_divisible: bool = False


async def declare_components(
    requests: Sequence[tuple[Registration, DeclareContext]],
) -> dict[str, DeclareResult]:
    """Return the result of each of `requests` by component, with each shared object declared once."""
    results: dict[str, DeclareResult] = {}
    for stage in DeclareStage:
        prerequisites = [item for result in results.values() for item in result.declaration.prerequisites]
        stage_requests = {
            registration.component: (registration.declare, replace(context, prerequisites=prerequisites))
            for registration, context in sorted(requests, key=lambda request: request[0].component)
            if registration.stage is stage
        }
        if stage is DeclareStage.CHARTS:
            results = _assign_shared_objects(results | await _declare_charts(stage_requests))
        else:
            stage_results = await gather_all_errors(
                declare(context) for declare, context in stage_requests.values()
            )
            results |= zip(stage_requests, stage_results, strict=True)
    return results


async def _declare_charts(
    requests: Mapping[str, tuple[DeclareFunction, DeclareContext]],
) -> dict[str, DeclareResult]:
    """Return the result of each of `requests`. A chart is rendered again once another adds a kind it uses."""
    outcomes: dict[str, DeclareResult | TenantryError] = {}
    new_crds: dict[ApiResource, tuple[str, DeclaredObject]] = {}  # with the component that declares each

    async def declare_chart(component: str) -> None:
        declare, context = requests[component]
        other_crds = [crd for other, crd in new_crds.values() if other != component]
        try:
            outcomes[component] = await declare(
                replace(context, prerequisites=[*context.prerequisites, *other_crds])
            )
        except (ClusterUnreachableError, ApiError):
            raise
        except TenantryError as error:
            outcomes[component] = error

    pending = list(requests)
    while pending:
        await gather_or_cancel(map(declare_chart, pending))
        added_crds = {
            api: (component, crd)
            for component in pending
            if isinstance(result := outcomes[component], DeclareResult)
            for crd in result.list_prerequisites()
            for api in list_defined_resources([Document(crd.body, crd.origin)])
            if api not in new_crds and not requests[component][1].discovery.serves_resource(api)
        }
        new_crds |= added_crds
        pending = [
            component
            for component in requests
            if _is_affected(
                outcomes[component],
                {api.group for api, (other, _) in added_crds.items() if other != component},
            )
        ]
    raise_all_errors([outcome for outcome in outcomes.values() if isinstance(outcome, TenantryError)])
    return {
        component: result
        for component in requests
        if isinstance(result := outcomes[component], DeclareResult)
    }


def _is_affected(outcome: DeclareResult | TenantryError, new_groups: Iterable[str]) -> bool:
    return any(isinstance(outcome, TenantryError) or outcome.uses_api_group(group) for group in new_groups)


def _assign_shared_objects(results: Mapping[str, DeclareResult]) -> dict[str, DeclareResult]:
    """Return `results`, with each shared object that no component declares added to one that needs it.

    That is its current owner, or else the first that has its own settings for it, or else the first.
    """
    candidates = [
        (component, shared) for component, result in results.items() for shared in result.shared_objects
    ]
    declared_refs = {
        ref for result in results.values() if candidates for ref in result.declaration.unscoped_refs
    }
    assigned: dict[str, tuple[list[DeclaredObject], list[str]]] = {}
    for component, shared in sorted(
        candidates, key=lambda item: (not item[1].is_owned, not item[1].note, item[0])
    ):
        objects, notes = assigned.setdefault(component, ([], []))
        if (ref := ObjectRef.from_object(shared.declared.body)) not in declared_refs:
            declared_refs.add(ref)
            objects.append(shared.declared)
        elif shared.note:
            notes.append(shared.note)
    updated_results = dict(results)
    for component, (objects, notes) in assigned.items():
        old = results[component].declaration
        declaration = replace(old, objects=[*old.objects, *objects], notes=[*old.notes, *notes])
        updated_results[component] = replace(results[component], declaration=declaration)
    return updated_results

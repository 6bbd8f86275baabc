"""Reads the stack's state from inside the program, as input to planning."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Self

import msgspec
import pulumi

from components.pulumi_internals import read_stack_resources_async
from providers.witness import StateMarker
from tenantry.errors import TenantryError
from tenantry.graph.units import Edge
from tenantry.kube.diff.redaction import SensitiveFields
from tenantry.kube.model.objects import Object
from tenantry.rollout.release_inputs import ReleaseInputs
from tenantry.rollout.revisions import COMPONENT_PREFIX
from tenantry.state.encoding import decode_as, decode_value
from tenantry.state.parser import StackState, StoredComponent
from tenantry.state.reader import export_resources, redact_pulumi_output
from tenantry.state.records import AppResult, Endpoint, format_resource_name
from tenantry.state.schema import FleetProperties

MAX_READ_ATTEMPTS = 10


@dataclass(frozen=True, repr=False)
class ReleaseData:
    """The Helm release data in the Fleet's outputs, by `<component>@<cluster identity>`, then by release."""

    sensitive_fields: dict[str, dict[str, list[Object]]] = field(default_factory=dict)  # latest render first
    # A fallback for when a release record is lost.
    secret_objects: dict[str, dict[str, list[Object]]] = field(default_factory=dict)
    inputs: dict[str, dict[str, ReleaseInputs]] = field(default_factory=dict)

    @classmethod
    def from_outputs(cls, outputs: FleetProperties, components: Iterable[StoredComponent]) -> Self:
        """Parse the Fleet's `outputs`, keeping only the entries of `components`."""
        keys = {format_resource_name(component.component, component.identity) for component in components}

        def read_output(encoded: str | None) -> dict[str, Any]:
            stored = decode_value(encoded) if encoded else {}
            return {key: value for key, value in stored.items() if key in keys}

        inputs = msgspec.convert(read_output(outputs.release_inputs), dict[str, dict[str, ReleaseInputs]])
        return cls(read_output(outputs.sensitive_fields), read_output(outputs.release_secrets), inputs)

    def merge_entries(self, other: Self) -> Self:
        """Return a copy in which the entries of `other` replace those with the same key."""
        return type(self)(
            self.sensitive_fields | other.sensitive_fields,
            self.secret_objects | other.secret_objects,
            self.inputs | other.inputs,
        )

    def get_stored_releases(self, identity: str) -> dict[str, Mapping[str, list[Object]]]:
        """Return the Secrets of the last update on the cluster `identity`, by component and release."""
        entries = ((*key.rpartition("@"), value) for key, value in self.secret_objects.items())
        return {component: value for component, _, cluster, value in entries if cluster == identity}

    def list_values(self) -> list[str]:
        """Return the strings that charts have derived from secrets."""
        renders = (
            release_renders
            for by_release in self.sensitive_fields.values()
            for release_renders in by_release.values()
        )
        return [
            value
            for fields in chain.from_iterable(renders)
            for value in msgspec.convert(fields, SensitiveFields).values
        ]


@dataclass(frozen=True)
class PreviousState:
    stack: StackState
    secrets: list[str] = field(default_factory=list, repr=False)  # stack file secrets of earlier runs
    releases: ReleaseData = field(default_factory=ReleaseData)

    @property
    def components(self) -> list[StoredComponent]:
        return self.stack.components

    @property
    def urns(self) -> list[str]:
        return [resource["urn"] for resource in self.stack.resources]

    @cached_property
    def edges(self) -> list[Edge]:
        return decode_as(self.stack.fleet.edges, list[Edge]) if self.stack.fleet.edges else []

    @cached_property
    def endpoints(self) -> dict[str, Endpoint]:
        """The address of each cluster, by identity."""
        return (
            decode_as(self.stack.fleet.endpoints, dict[str, Endpoint]) if self.stack.fleet.endpoints else {}
        )

    @cached_property
    def app_results(self) -> dict[str, AppResult]:
        """The result of each app that is not uninstalled, by name."""
        components = {stored.component for stored in self.components}
        return {
            app: result
            for app, result in self.stack.results.apps.items()
            if COMPONENT_PREFIX + app in components
        }

    @classmethod
    async def read(cls, fleet: pulumi.Resource, state_marker: StateMarker) -> Self:
        """Return the previous state, once `fleet` or, in a preview, `state_marker` shows that one exists."""
        # An update has a state once anything is registered, so it need not wait for the provider to start.
        if not await (state_marker.id if pulumi.runtime.is_dry_run() else fleet.urn).future():
            return cls(StackState())
        state = StackState.from_resources_by_urn(await _read_resources_with_retry())
        if state.legacy_rollouts and state.deployed.nodes is None:
            state = await _add_rollout_inputs(state)
        secrets = decode_value(state.fleet.secrets) if state.fleet.secrets else []
        return cls(state, secrets, ReleaseData.from_outputs(state.fleet, state.components))


async def _add_rollout_inputs(state: StackState) -> StackState:
    """Return `state` with the inputs that have the apps' objects before 0.3.0.

    Pulumi sends a program only the outputs.
    """
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    urns = {rollouts.urn for rollouts in state.legacy_rollouts}
    exported = {
        item["urn"]: item for item in await asyncio.to_thread(export_resources, stack) if item["urn"] in urns
    }
    return StackState(exported.get(resource["urn"], resource) for resource in state.resources)


async def _read_resources_with_retry() -> dict[str, Any]:
    """Return the stack's resources. Retry, as a file backend can return a partially written checkpoint."""
    for attempt in range(1, MAX_READ_ATTEMPTS + 1):
        try:
            return await read_stack_resources_async()
        except Exception as error:  # the SDK raises nothing narrower
            last_error = redact_pulumi_output(str(error))
            await asyncio.sleep(0.05 * attempt)
    raise TenantryError(
        f"stack {pulumi.get_stack()}: its state cannot be read: {last_error}. Check the backend."
    )

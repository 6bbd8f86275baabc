"""The base of the components whose units are sets of objects from files: Manifests and Kustomize.

The sets on one cluster share an owner, so renaming a set or moving an object between sets causes no write.
"""

from collections.abc import Mapping
from typing import Annotated, Generic, TypeVar

import pulumi
from pydantic import Field

from components.clusters import ClusterChoice
from components.component import Component
from components.fleet import Fleet
from components.framework.declare import DeclareContext, DeclareResult
from components.framework.sources import FilesSpec, read_files, split_inline_objects
from components.framework.transform_spec import TransformSpec
from components.framework.units import RemovalSpec, Unit, UnitSpec
from components.spec import ALLOW_OUTPUT, DnsLabel, LabelValue, require_pattern
from tenantry.errors import AggregateError, TenantryError, raise_errors
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.render.envsubst import NAME_PATTERN, expand_documents
from tenantry.render.pipeline import Pipeline, Transform, expand_patches
from tenantry.render.variables import ClusterVariables, Origin

EnvsubstName = Annotated[str, require_pattern(NAME_PATTERN, "a variable's name: use letters, digits and _")]


class ObjectSetSpec(TransformSpec, FilesSpec, RemovalSpec, UnitSpec):
    clusters: ClusterChoice
    """Cluster names, or a label selector."""
    namespace: DnsLabel = "default"
    """The default for namespaced objects without `metadata.namespace`. The context's namespace is ignored."""
    envsubst: dict[EnvsubstName, Annotated[LabelValue, ALLOW_OUTPUT]] = Field(default={}, repr=False)
    """The values of `${NAME}` in files [that were written for Flux](rendering.md#envsubst)."""


S = TypeVar("S", bound=ObjectSetSpec)


class ObjectSets(Component, Generic[S]):
    is_divisible = True

    def __init__(
        self,
        type_name: str,
        name: str,
        fleet: Fleet,
        specs: Mapping[str, S],
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        """Register `specs` by key. Their section in the stack file is `type_name` in lower case."""
        super().__init__(type_name, name, fleet, opts)
        section = type_name.lower()
        self._specs = {f"{section}.{key}": spec for key, spec in specs.items()}
        self._resolved_specs = fleet.resolve_spec(name, self._specs)
        self._documents_by_address: dict[str, list[Document]] = {}  # of sets that are equal on all clusters
        self._files_by_entries: dict[object, tuple[list[Document], list[str]]] = {}
        units = [
            (Unit(address, spec, spec.list_files, uses_clusters=spec.substitute), spec.clusters)
            for address, spec in self._specs.items()
        ]
        self._units_by_cluster: dict[str, list[str]] = {}
        errors = list[str]()
        try:
            self._units_by_cluster = self.add_units(units)
        except AggregateError as error:
            errors += map(str, error.errors)
        for address in self.list_selected_units(self._units_by_cluster):  # while the provider host starts
            try:
                if not self._specs[address].substitute:
                    self.preload_source(address)
            except TenantryError as error:
                errors.append(str(error))
        raise_errors(section, errors)
        self.deploy_to_clusters(name, self._units_by_cluster)

    def preload_source(self, address: str) -> None:
        """Start to read the set `address`, which has no variables. Raise TenantryError if it is invalid."""
        self._load_files(address, None)

    async def read_source(
        self, address: str, variables: ClusterVariables | None
    ) -> tuple[list[Document], list[str]]:
        """Return the documents of the set `address`, which are not normalized, and notes for the plan."""
        return self._load_files(address, variables)

    def locate_variables(self, address: str, variables: ClusterVariables | None, origin: str) -> Origin:
        """Return where the set `address` refers to `variables` in the document with `origin`."""
        return origin

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the objects of the sets `context.units`."""
        specs = (await self._resolved_specs).value
        variables = (await self._fleet.variables)[context.client.cluster]
        results = await gather_all_errors(
            self._declare_set(
                address, specs[address], variables if specs[address].substitute else None, context
            )
            for address in context.units
        )
        return DeclareResult(
            Declaration(
                [declared for objects, _ in results for declared in objects],
                notes=[note for _, notes in results for note in notes],
                timeout=max(specs[address].timeout for address in context.units),
            )
        )

    async def _declare_set(
        self, address: str, spec: S, variables: ClusterVariables | None, context: DeclareContext
    ) -> tuple[list[DeclaredObject], list[str]]:
        raw_documents, notes = await self.read_source(address, variables)
        if (documents := self._documents_by_address.get(address)) is None:
            patches = spec.build_patches()
            if spec.envsubst:
                raw_documents = expand_documents(raw_documents, spec.envsubst, f"tenantry:{address}.envsubst")
            pipeline = Pipeline(
                Transform(
                    address, variables, expand_patches(patches, variables, address) if variables else patches
                ),
                spec.namespace,
                context.discovery,
                context.run_context.merger,
                lambda origin: self.locate_variables(address, variables, origin),
            )
            documents = await pipeline.process_documents(
                [*raw_documents, *split_inline_objects(spec.objects, address)]
            )
            if not variables and not patches:
                self._documents_by_address[address] = documents
        options, key = spec.build_apply_options(address, spec.namespace), address.partition(".")[2]
        return [
            DeclaredObject(
                body, origin if origin.startswith(f"{address}.") else f"{origin}, set {key}", options
            )
            for body, origin in documents
        ], notes

    def _load_files(
        self, address: str, variables: ClusterVariables | None
    ) -> tuple[list[Document], list[str]]:
        spec, inputs = self._specs[address], self._fleet.run_context.inputs
        entries = [
            variables.expand_value(entry, f"tenantry:{address}.files")
            if variables and isinstance(entry, str)
            else entry
            for entry in spec.files
        ]
        if (key := (address, *entries)) not in self._files_by_entries:
            self._files_by_entries[key] = read_files(entries, address, inputs, recursive=spec.recursive)
        return self._files_by_entries[key]

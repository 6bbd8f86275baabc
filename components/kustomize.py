"""Kustomize directories, built by Kustomize and applied like manifest sets."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from os.path import normpath
from pathlib import Path

import pulumi

from components.faults import plain_errors
from components.fleet import Fleet
from components.framework.declare import DeclareContext, DeclareResult
from components.framework.plugin_handover import PluginHandover
from components.framework.snapshot import InputSnapshot
from components.framework.sources import list_possible_paths
from components.object_sets import ObjectSets, ObjectSetSpec
from components.spec import NonEmptyString
from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.graph.units import Node
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.manifests.documents import Document, parse_values, split_list
from tenantry.render.kustomization import find_inputs
from tenantry.render.overlay import build_overlay
from tenantry.render.variables import ClusterVariables, Origin


class KustomizeSpec(ObjectSetSpec):
    path: NonEmptyString
    """A directory that contains a kustomization.yaml."""

    def list_files(self) -> list[Path]:
        directories = list_possible_paths([self.path])
        return [
            *super().list_files(),
            *(file for path in directories for file in find_inputs(path).files),
        ]


@dataclass(frozen=True)
class KustomizeArgs:
    fleet: Fleet
    directories: Mapping[str, KustomizeSpec]


class Kustomize(ObjectSets[KustomizeSpec]):
    def __init__(self, name: str, args: KustomizeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        self._builds: dict[Path, asyncio.Future[list[Document]]] = {}
        super().__init__("Kustomize", name, args.fleet, args.directories, opts)
        self._handover = asyncio.ensure_future(self._read_handover())
        # The program waits for every Output.
        self._kept: pulumi.Output[None] = pulumi.Output.from_input(self._keep_plugin_objects())

    def preload_source(self, address: str) -> None:
        super().preload_source(address)
        self._start_build(self._get_directory(address, None))

    async def read_source(
        self, address: str, variables: ClusterVariables | None
    ) -> tuple[list[Document], list[str]]:
        documents, notes = await super().read_source(address, variables)
        try:
            built_documents = await asyncio.shield(self._start_build(self._get_directory(address, variables)))
        except TenantryError as error:
            raise TenantryError(f"tenantry:{address}.path: {str(error).rstrip('.')}.") from None
        return [*built_documents, *documents], notes

    def locate_variables(self, address: str, variables: ClusterVariables | None, origin: str) -> Origin:
        def find_files(name: str) -> str:
            files = find_inputs(directory := self._get_directory(address, variables)).files
            names = [normpath(file) for file in files if f"${{{name}}}".encode() in read_limited(file)]
            return format_names(sorted(names)) if names and origin == str(directory) else origin

        return find_files

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        result = await super().declare_objects(context)
        check_adoption = partial((await self._handover).check_adoption, context.identity)
        return replace(result, declaration=replace(result.declaration, check_adoption=check_adoption))

    def _get_directory(self, address: str, variables: ClusterVariables | None) -> Path:
        path = self._specs[address].path
        return Path(
            variables.expand_value(path, f"tenantry:{address}.path") if variables else path
        ).expanduser()

    def _start_build(self, directory: Path) -> asyncio.Future[list[Document]]:
        if directory not in self._builds:
            inputs = self._fleet.run_context.inputs
            # The executor starts the build now, before the event loop runs.
            build = asyncio.get_event_loop().run_in_executor(None, build_directory, directory, inputs)
            build.add_done_callback(lambda completed: completed.cancelled() or completed.exception())
            self._builds[directory] = build
        return self._builds[directory]

    async def _read_handover(self) -> PluginHandover:
        with plain_errors():
            return await PluginHandover.read(await self._fleet.state)

    async def _keep_plugin_objects(self) -> None:
        if (handover := await self._handover).objects and not self._fleet.run_context.is_reconcile_run:
            nodes = [
                Node(unit, cluster) for cluster, units in self._units_by_cluster.items() for unit in units
            ]
            handover.keep_objects(self, nodes, await self._fleet.state, await self._fleet.get_plan())


def build_directory(directory: Path, inputs: InputSnapshot) -> list[Document]:
    """Return the objects that Kustomize builds from `directory`. They are recorded in `inputs`."""
    output = inputs.get_or_record(
        f"kustomize {directory}", lambda: build_overlay(directory, inputs.decrypt_content).decode()
    )
    values = parse_values(output.encode(), f"the build of {directory}")
    if not (documents := [item for _, value in values for item in split_list(value, str(directory))]):
        raise TenantryError(
            f"{directory} has no objects. Restore them, or remove the entry to retire its objects"
        )
    return documents

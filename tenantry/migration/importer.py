"""Runs an import, and writes its output. It only reads from clusters."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from os.path import relpath
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.manifests.yaml_writer import format_yaml
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import GroupKind, get_nested
from tenantry.migration.argocd_source import ARGOCD_KINDS, ArgoCdImporter
from tenantry.migration.charts import ChartResolver
from tenantry.migration.checkouts import Checkouts
from tenantry.migration.flux_source import FLUX_KINDS, FluxImporter
from tenantry.migration.flux_sources import FluxSources
from tenantry.migration.grouping import group_units
from tenantry.migration.helm_source import HelmImporter
from tenantry.migration.helmfile_build import HelmfileBuilder
from tenantry.migration.helmfile_source import HelmfileImporter
from tenantry.migration.include_file import IncludeFile
from tenantry.migration.model import ImportResult
from tenantry.migration.object_store import ObjectStore
from tenantry.migration.report import format_findings, format_steps, format_summary
from tenantry.migration.source_files import SourceFiles
from tenantry.migration.stack_config import StackConfig


@dataclass
class Importer:
    output: Path
    stack: StackConfig
    result: ImportResult = field(default_factory=ImportResult)

    def __post_init__(self) -> None:
        if self.output.suffix not in (".yaml", ".yml") or self.output.name.startswith("Pulumi."):
            raise TenantryError(f"--output must be a .yaml file other than Pulumi's, and is {self.output}.")
        for path in (self.output, self.output.with_suffix("")):
            if path.exists():
                raise TenantryError(f"{path} exists, and is not overwritten. Choose another --output.")

    @cached_property
    def _charts(self) -> ChartResolver:
        return ChartResolver(self.result)

    async def import_helm(
        self, contexts: Sequence[str], names: Sequence[str], namespaces: Sequence[str]
    ) -> None:
        """Import the releases on `contexts` with one of `names` and of `namespaces`. Empty means any."""

        async def import_context(context: str) -> None:
            async with self._connect_cluster(context) as client:
                await HelmImporter(client, self.result, self._charts).import_releases(names, namespaces)

        await gather_all_errors(map(import_context, dict.fromkeys(contexts)))

    async def import_helmfile(
        self, file: Path | None, environments: Sequence[str], default_context: str
    ) -> None:
        """Import the helmfile `file` for each of `environments`, which are NAME or NAME=CONTEXT."""
        for name, _, context in (option.partition("=") for option in dict.fromkeys(environments)):
            importer = HelmfileImporter(
                HelmfileBuilder(file, name),
                context or default_context,
                self.stack.add_cluster,
                self._charts,
                self.result,
            )
            await importer.import_releases()

    async def import_flux(self, contexts: Sequence[str], paths: Sequence[Path], checkouts: Checkouts) -> None:
        """Import Flux's objects for each of `contexts`: from `paths` or, without any, from that cluster."""
        for context in dict.fromkeys(contexts):
            async with self._open_store(context, paths, FLUX_KINDS, "default") as store:
                sources, cluster = FluxSources(store, checkouts), self.stack.add_cluster(context)
                await FluxImporter(cluster, context, sources, self._charts, self.result).import_objects()

    async def import_argocd(
        self,
        contexts: Sequence[str],
        paths: Sequence[Path],
        checkouts: Checkouts,
        destinations: Sequence[str],
    ) -> None:
        """Like `import_flux`. Each of `destinations` is NAME=CONTEXT or URL=CONTEXT, for another cluster."""
        for option in destinations:
            if "=" not in option:
                raise TenantryError(f"--destination must be NAME=CONTEXT or URL=CONTEXT, and is {option}.")
        context_by_address = dict(option.rpartition("=")[::2] for option in destinations)

        def find_cluster(address: str) -> str | None:
            if address in context_by_address:
                return self.stack.add_cluster(context_by_address[address])
            return (
                address
                if address in self.stack.list_entries("clusters")
                else self.stack.find_cluster(address)
            )

        for context in dict.fromkeys(contexts):
            async with self._open_store(context, paths, ARGOCD_KINDS, "argocd") as store:
                cluster = self.stack.add_cluster(context)
                importer = ArgoCdImporter(
                    cluster, context, find_cluster, store, checkouts, self._charts, self.result
                )
                await importer.import_objects()

    def write_output(self) -> str:
        """Write the include file, its files and the secrets. Return the report."""
        stack, result, path = self.stack, self.result, self.output.resolve()
        include, groups = IncludeFile(path, stack, result), group_units(result, stack)
        used_clusters = {cluster for group in groups for cluster in group.clusters}
        if clusters := {
            key: {"context": context} for key, context in stack.new_clusters.items() if key in used_clusters
        }:
            include.sections["clusters"] = clusters
        for group in groups:
            include.add_group(group)
        findings, name = format_findings(groups, result), relpath(path, stack.root)
        if not groups:
            raise TenantryError("\n".join(["there is nothing to import.", *findings]))
        if include.secrets and stack.read_error:
            raise TenantryError(
                f"{len(include.secrets):,} values are secrets, which only a stack file can hold, and "
                f"{stack.read_error.rstrip('.')}. Run in the project directory, with --stack."
            )
        include.files[path] = "".join(
            [*(f"# {line}\n" for line in findings), format_yaml(include.sections)]
        ).encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        is_included = stack.is_included(path)
        # The files are last. After an interruption the stack is then invalid, and the import can be repeated.
        if include.secrets:
            entry: dict[KeyPath, str] = {} if is_included else {("include", len(stack.includes)): name}
            stack.write_values({**entry, **include.plaintexts}, include.secrets)
        for file, content in include.files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        steps = format_steps(result, name, is_included=is_included or bool(include.secrets))
        return "\n".join([format_summary(groups, name, len(include.secrets)), *findings, *steps])

    @asynccontextmanager
    async def _connect_cluster(self, context: str) -> AsyncIterator[Client]:
        cluster = self.stack.add_cluster(context)
        kubeconfig = get_nested(self.stack.list_entries("clusters"), cluster, "kubeconfig") or ""
        async with Client(Connection(cluster, context, kubeconfig)) as client:
            with client.translate_api_errors():
                yield client

    @asynccontextmanager
    async def _open_store(
        self, context: str, paths: Sequence[Path], kinds: Sequence[GroupKind], default_namespace: str
    ) -> AsyncIterator[ObjectStore]:
        store = ObjectStore(default_namespace)
        if paths:
            await store.load_files(paths, SourceFiles(self.result), kinds)
            yield store
            return
        async with self._connect_cluster(context) as client:
            await store.load_cluster(client, kinds)
            yield store

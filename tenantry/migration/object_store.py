"""The objects of a GitOps controller, from files or from a cluster."""

import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart, load_chart
from tenantry.helm.command import run_helm
from tenantry.helm.output import parse_release
from tenantry.kube.client.discovery import Discovery, discover_resources
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.objects import GroupKind, Object, ObjectRef, with_metadata
from tenantry.migration.overlay import list_resources
from tenantry.migration.rules import list_objects
from tenantry.migration.source_files import SourceFiles


@dataclass
class ObjectStore:
    default_namespace: str
    objects: dict[ObjectRef, Object] = field(default_factory=dict)
    # Both are set if the objects are from a cluster.
    client: Client | None = None
    discovery: Discovery = field(default_factory=Discovery)

    async def load_cluster(self, client: Client, kinds: Collection[GroupKind]) -> None:
        """Add the objects of `kinds` in the cluster of `client`, which also answers for any other object."""
        self.client, self.discovery = client, await discover_resources(client)
        apis = list(filter(None, map(self.discovery.get_preferred_resource, kinds)))
        for api, (items, _) in zip(apis, await gather_or_cancel(map(client.list_objects, apis)), strict=True):
            type_meta = {"apiVersion": api.api_version, "kind": api.kind}
            self.objects |= {api.get_ref(item): item | type_meta for item in items}

    async def load_files(
        self, paths: Sequence[Path], files: SourceFiles, kinds: Collection[GroupKind]
    ) -> None:
        """Add the objects in `paths`. Raise TenantryError if an object of `kinds` has two definitions."""
        origin_by_ref: dict[ObjectRef, str] = {}
        for path in paths:
            for body, origin in await _read_path(path, files):
                for obj in list_objects([Document(body, origin)]):
                    previous = self.objects.get(ref := self.get_ref(obj))
                    self.add_objects([obj])
                    if ref.group_kind in kinds and previous not in (None, self.objects[ref]):
                        raise TenantryError(
                            f"{ref} is in {origin_by_ref[ref]} and {origin}. Pass the files of one cluster."
                        )
                    origin_by_ref[ref] = origin

    def get_ref(self, body: Object) -> ObjectRef:
        ref = ObjectRef.from_object(body)
        return ref._replace(namespace=ref.namespace or self.default_namespace)

    def add_objects(self, bodies: Iterable[Object]) -> None:
        """Add `bodies`, which are from files. They are ignored if the objects are from a cluster."""
        for body in () if self.client else bodies:
            ref = self.get_ref(body)
            self.objects[ref] = with_metadata(body, namespace=ref.namespace)

    def list_refs(self, kind: GroupKind) -> list[ObjectRef]:
        return sorted(ref for ref in self.objects if ref.group_kind == kind)

    async def find_object(self, ref: ObjectRef) -> Object | None:
        """Return the object `ref`, or None."""
        if (
            ref not in self.objects
            and self.client
            and (api := self.discovery.get_preferred_resource(ref.group_kind))
        ):
            try:
                if live := await self.client.get(api, ref):
                    self.objects[ref] = live
            except ApiError as error:
                raise TenantryError(f"{ref} cannot be read: {error}") from None
        return self.objects.get(ref)

    async def get_object(self, ref: ObjectRef) -> Object:
        """Return the object `ref`, or raise TenantryError."""
        if not (obj := await self.find_object(ref)):
            advice = "" if self.client else ". Add its file, or import from the cluster"
            raise TenantryError(f"{ref} is not found{advice}")
        return obj


def list_ancestors(ref: ObjectRef, parents: Mapping[ObjectRef, ObjectRef]) -> list[ObjectRef]:
    """Return `ref`, the object in `parents` that deploys it, the one that deploys that, and so on."""
    ancestors = [ref]
    while (parent := parents.get(ancestors[-1])) and parent not in ancestors:
        ancestors.append(parent)
    return ancestors


async def render_offline(chart: Chart, release: str, namespace: str, values: Object) -> list[Document]:
    """Return the objects of `chart`, except its hooks, rendered without a cluster, as Argo CD does."""
    with tempfile.NamedTemporaryFile(buffering=0) as archive:
        archive.write(chart.archive)
        arguments = (f"--namespace={namespace}", "--values=-", "--no-hooks", "--", release, archive.name)
        output = await run_helm("template", *arguments, stdin=yaml_parser.encode_json(values))
    return parse_release({"manifest": output.decode()})


async def _read_path(path: Path, files: SourceFiles) -> list[Document]:
    if not path.is_dir():
        return files.read_documents([path])
    if (path / "Chart.yaml").is_file():
        return await render_offline(await load_chart(path, None), "import", "default", {})
    documents = []
    for resource in list_resources(path):
        try:
            documents += (
                await files.build_directory(resource)
                if resource.is_dir()
                else files.read_documents([resource])
            )
        except TenantryError as error:  # a directory can also have chart templates
            if resource == path:
                raise
            files.result.add_omission(
                str(resource), f"an unreadable file ({str(error).rpartition(': ')[2].rstrip('.')})"
            )
    return documents

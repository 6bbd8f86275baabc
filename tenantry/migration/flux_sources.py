"""Resolves the references of Flux's objects: to sources, and to each other."""

from dataclasses import dataclass
from os.path import normpath
from pathlib import Path, PurePosixPath

from tenantry.errors import TenantryError
from tenantry.kube.model.objects import GroupKind, ObjectRef
from tenantry.migration.checkouts import Checkouts
from tenantry.migration.object_store import ObjectStore
from tenantry.migration.secret_values import read_data
from tenantry.migration.spec_reader import SpecReader

GROUP_SUFFIX = ".fluxcd.io"
SOURCE_GROUP = "source.toolkit.fluxcd.io"
KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
HELM_RELEASE = ("helm.toolkit.fluxcd.io", "HelmRelease")
ARTIFACT_GENERATOR = ("source.extensions.fluxcd.io", "ArtifactGenerator")
BOOTSTRAP_NAME = "flux-system"


def resolve_ref(reference: SpecReader, group_kind: GroupKind, owner: ObjectRef) -> ObjectRef:
    """Return the ref that `reference`, a part of `owner`, names. It can override the kind of `group_kind`."""
    reference.skip_keys("apiVersion")
    kind, namespace = reference.get("kind", group_kind[1]), reference.get("namespace", owner.namespace)
    return ObjectRef(group_kind[0], kind, namespace, reference.get("name", ""))


@dataclass(frozen=True)
class FluxSources:
    store: ObjectStore
    checkouts: Checkouts

    async def read_spec(self, ref: ObjectRef) -> SpecReader:
        """Return the spec of the object `ref`, or raise TenantryError."""
        return SpecReader(await self.store.get_object(ref)).get_child("spec")

    async def read_data(self, reference: SpecReader, owner: ObjectRef) -> dict[str, str] | None:
        """Return the data of the ConfigMap or Secret `reference`, or None if it is optional and missing."""
        ref = resolve_ref(reference, ("", ""), owner)
        if reference.get("optional", False) and not await self.store.find_object(ref):
            return None
        return read_data(await self.store.get_object(ref))

    async def resolve_path(self, source: ObjectRef, path: str) -> Path:
        """Return the local copy of `path` in `source`, or raise TenantryError."""
        if source.kind == "ExternalArtifact":
            return await self.resolve_path(*await self._resolve_artifact(source, path))
        if source.name == BOOTSTRAP_NAME and not await self.store.find_object(source):
            return self.checkouts.resolve_path("", path, is_own=True)  # `flux bootstrap` has not run yet
        spec = await self.read_spec(source)
        spec.reject_keys("include")
        url = spec.get("url", "") or spec.get("bucketName", "")
        return self.checkouts.resolve_path(url, path, is_own=source.name == BOOTSTRAP_NAME)

    async def _resolve_artifact(self, artifact: ObjectRef, path: str) -> tuple[ObjectRef, str]:
        """Return the source and the path from which an ArtifactGenerator copies `path` of `artifact`."""
        target = PurePosixPath(normpath(f"@artifact/{path}"))
        for ref in self.store.list_refs(ARTIFACT_GENERATOR):
            spec = await self.read_spec(ref)
            sources = {f"@{item.get('alias', '')}": item for item in spec.get_children("sources")}
            copies = (
                copy
                for entry in spec.get_children("artifacts")
                if (ref.namespace, entry.get("name", "")) == (artifact.namespace, artifact.name)
                for copy in reversed(entry.get_children("copy"))
            )
            for copy in copies:
                alias, _, pattern = copy.get("from", "").partition("/")
                is_plain_copy = (
                    pattern.endswith("**") and "*" not in pattern[:-2] and not copy.get_list("exclude")
                )
                if is_plain_copy and alias in sources and target.is_relative_to(copy.get("to", "")):
                    source_path = pattern[:-2] + str(target.relative_to(copy.get("to", "")))
                    return resolve_ref(sources[alias], (SOURCE_GROUP, ""), ref), source_path
        raise TenantryError(f"no ArtifactGenerator copies a whole directory to {path} of {artifact}")

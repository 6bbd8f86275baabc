"""Imports Flux's Kustomizations and HelmReleases, also those that a Kustomization builds."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import Document, list_manifest_files
from tenantry.kube.model.objects import Object, ObjectRef, get_labels
from tenantry.migration.charts import ChartResolver
from tenantry.migration.flux_release import HelmReleaseTranslator, translate_shared_options
from tenantry.migration.flux_sources import (
    ARTIFACT_GENERATOR,
    GROUP_SUFFIX,
    HELM_RELEASE,
    KUSTOMIZATION,
    SOURCE_GROUP,
    FluxSources,
    resolve_ref,
)
from tenantry.migration.model import ImportedRelease, ImportedSet, ImportedUnit, ImportResult
from tenantry.migration.object_store import list_ancestors
from tenantry.migration.overlay import Overlay
from tenantry.migration.rules import exclude_objects, list_objects, translate_annotations
from tenantry.migration.source_files import SourceFiles
from tenantry.migration.spec_reader import SpecReader
from tenantry.render.envsubst import NAME_PATTERN, expand_documents

FLUX_KINDS = (KUSTOMIZATION, HELM_RELEASE, ARTIFACT_GENERATOR)
# The pairs of `prune` and `deletionPolicy` with which the removal of a Kustomization deletes its objects.
DELETING_POLICIES = {(True, policy) for policy in ("", "MirrorPrune", "Delete", "WaitForTermination")}
OWN_LABEL = {"app.kubernetes.io/part-of": "flux"}  # of Flux's own controllers


@dataclass
class FluxImporter:
    cluster: str
    context: str
    sources: FluxSources
    charts: ChartResolver
    result: ImportResult
    _units: dict[ObjectRef, ImportedUnit | None] = field(default_factory=dict)  # None if it has no objects
    _dependencies: dict[ObjectRef, list[ObjectRef]] = field(default_factory=dict)
    _parents: dict[ObjectRef, ObjectRef] = field(default_factory=dict)  # the Kustomization of each object

    async def import_objects(self) -> None:
        store = self.sources.store
        while pending := [ref for ref in store.list_refs(KUSTOMIZATION) if ref not in self._units]:
            # One Kustomization can have the source or the variables of another.
            ready = [ref for ref in pending if await self._has_inputs(ref)]
            for ref in ready or pending[:1]:
                await self._import_kustomization(ref)
        for ref in store.list_refs(HELM_RELEASE):
            unit, spec = ImportedRelease(str(ref), ref.name, self.cluster), SpecReader({})
            with unit.block_on_error():
                spec, status = await self.sources.read_spec(ref), store.objects[ref].get("status") or {}
                translator = HelmReleaseTranslator(ref, spec, status, self.sources, self.charts, self.result)
                await translator.translate_release(unit)
            self._add_unit(ref, unit, spec)
        for ref, imported in self._units.items():
            if imported:
                imported.dependencies = list(self._list_dependencies(ref, {ref}))
        self._report_other_objects()
        self._add_commands()

    async def _has_inputs(self, ref: ObjectRef) -> bool:
        try:
            spec = await self.sources.read_spec(ref)
            await self._find_directory(ref, spec)
            for entry in spec.get_child("postBuild").get_children("substituteFrom"):
                await self.sources.store.get_object(resolve_ref(entry, ("", ""), ref))
        except TenantryError:
            return False
        return True

    async def _find_directory(self, ref: ObjectRef, spec: SpecReader) -> Path:
        source = resolve_ref(spec.get_child("sourceRef"), (SOURCE_GROUP, ""), ref)
        return await self.sources.resolve_path(source, spec.get("path", ""))

    async def _import_kustomization(self, ref: ObjectRef) -> None:
        unit, spec, has_objects = ImportedSet(str(ref), ref.name, self.cluster), SpecReader({}), True
        with unit.block_on_error():
            spec = await self.sources.read_spec(ref)
            translate_shared_options(unit, spec, spec.get_children("ignore"))
            if (spec.get("prune", False), spec.get("deletionPolicy", "")) not in DELETING_POLICIES:
                unit.settings["retain"] = True
            spec.skip_keys("wait", "healthChecks")  # a unit waits for all its objects
            spec.get_child("decryption").skip_keys("provider")  # SOPS uses the user's own keys
            _set_source(unit, spec, await self._find_directory(ref, spec))
            await self._read_variables(ref, spec.get_child("postBuild"), unit)
            documents = await SourceFiles(self.result).read_set(unit)
            has_objects = self._split_objects(ref, unit, documents)
        self._add_unit(ref, unit if has_objects or unit.blockers else None, spec)

    async def _read_variables(self, ref: ObjectRef, post_build: SpecReader, unit: ImportedSet) -> None:
        for entry in post_build.get_children("substituteFrom"):
            if (data := await self.sources.read_data(entry, ref)) is None:
                self.result.add_omission(
                    unit.origin, f"the optional variables {entry.get('name', '')}, which are not found"
                )
            unit.variables |= (data := {key: value.replace("\n", "") for key, value in (data or {}).items()})
            self.result.secrets.update(data.values() if entry.get("kind", "") == "Secret" else ())
        inline = post_build.get_map("substitute")
        unit.variables |= {
            key: value.replace("\n", "") if isinstance(value, str) else json.dumps(value)
            for key, value in inline.items()
        }

    def _split_objects(self, ref: ObjectRef, unit: ImportedSet, documents: list[Document]) -> bool:
        """Exclude Flux's objects among `documents` from `unit`, and return whether it has others."""
        store, undefined_names = self.sources.store, set[str]()
        if unit.variables:
            text = json.dumps([body for body, _ in documents])
            documents = expand_documents(documents, unit.variables, unit.origin, undefined_names.add)
            names = re.findall(rf"\$\{{({NAME_PATTERN})", text)
            if not names and "$$" in text:  # without any variable, `$$` would not be substituted either
                names = [next(iter(unit.variables))]
            unit.variables = {name: unit.variables.get(name, "") for name in sorted(names)}
        for name in sorted(undefined_names):
            self.result.add_note(
                unit.origin, f"the variable {name} is undefined, and so is empty, as in Flux"
            )
        bodies = list_objects(documents)
        own_bodies = [body for body in bodies if not _is_flux_object(body)]
        translate_annotations(unit, own_bodies, self.result)
        store.add_objects(bodies)
        self._parents |= {child: ref for child in map(store.get_ref, bodies) if child != ref}
        groups = {ObjectRef.from_object(body).group for body in bodies}
        exclude_objects(unit, ({"group": group} for group in sorted(groups) if group.endswith(GROUP_SUFFIX)))
        if any(OWN_LABEL.items() <= get_labels(body).items() for body in bodies):
            exclude_objects(unit, [{"labels": OWN_LABEL}])
            self.result.add_omission(unit.origin, "Flux's own controllers")
        return bool(own_bodies)

    def _add_unit(self, ref: ObjectRef, unit: ImportedUnit | None, spec: SpecReader) -> None:
        self._units[ref], self._dependencies[ref] = unit, []
        with (unit or ImportedUnit("", "", "")).block_on_error():
            self._dependencies[ref] = [
                resolve_ref(item, ref.group_kind, ref) for item in spec.get_children("dependsOn")
            ]
        labels = get_labels(self.sources.store.objects[ref])
        if parent_name := labels.get(f"{KUSTOMIZATION[0]}/name"):
            parent = ObjectRef(*KUSTOMIZATION, labels.get(f"{KUSTOMIZATION[0]}/namespace", ""), parent_name)
            self._parents |= {ref: parent} if parent != ref else {}
        self.result.units += filter(None, [unit])
        self.result.add_unread_fields(str(ref), spec)

    def _list_dependencies(self, ref: ObjectRef, visited: set[ObjectRef]) -> Iterator[ImportedUnit]:
        """Yield the units that `ref` and its ancestors depend on. A Kustomization includes what it builds."""
        ancestors = list_ancestors(ref, self._parents)
        for dependency in (item for ancestor in ancestors for item in self._dependencies.get(ancestor, ())):
            if dependency not in self._units:
                self.result.add_omission(str(ref), f"the dependency on {dependency}, which is not found")
                continue
            members = [dependency]
            if dependency not in ancestors:
                members = [
                    other for other in self._units if dependency in list_ancestors(other, self._parents)
                ]
            yield from (units := [unit for member in members if (unit := self._units[member])])
            if not units and dependency not in visited:
                yield from self._list_dependencies(dependency, visited | {dependency})

    def _report_other_objects(self) -> None:
        store = self.sources.store
        for ref, body in store.objects.items():
            is_translated = ref.group_kind in FLUX_KINDS or ref.group == SOURCE_GROUP
            if ref.group.endswith(GROUP_SUFFIX) and not is_translated:
                self.result.add_omission(str(ref), "a Flux object without an equivalent")
            elif not (store.client or ref in self._parents or _is_flux_object(body)):
                self.result.add_omission(
                    str(ObjectRef.from_object(body)), "an object that is in no Kustomization"
                )

    def _add_commands(self) -> None:
        """Flux deletes nothing for a suspended object. A parent is first, or it would revert the patch."""
        for ref in sorted(self._units, key=lambda item: (len(list_ancestors(item, self._parents)), item)):
            fields = {"suspend": True} | ({"prune": False} if ref.group_kind == KUSTOMIZATION else {})
            self.result.add_controller_commands(self.context, ref, {"spec": fields})


def _is_flux_object(body: Object) -> bool:
    return (
        ObjectRef.from_object(body).group.endswith(GROUP_SUFFIX)
        or OWN_LABEL.items() <= get_labels(body).items()
    )


def _set_source(unit: ImportedSet, spec: SpecReader, directory: Path) -> None:
    """Make `unit` the `directory` itself if `spec` has no Kustomize options, or else an overlay of it."""
    metadata = spec.get_child("commonMetadata")
    fields = {
        "namespace": spec.get("targetNamespace", ""),
        **{key: spec.get(key, "") for key in ("namePrefix", "nameSuffix")},
        **{key: spec.get_list(key) for key in ("patches", "images")},
    }
    if common := {key: entries for key in ("labels", "annotations") if (entries := metadata.get_map(key))}:
        # Unlike commonLabels and commonAnnotations, this leaves pod templates and selectors unchanged.
        patch = {"apiVersion": "v1", "kind": "Any", "metadata": {"name": "any", **common}}
        fields["patches"] = [
            *spec.get_list("patches"),
            {"target": {"name": ".*"}, "patch": json.dumps(patch)},
        ]
    overlay = Overlay.wrap_directory(directory, spec.get_strings("components"), fields)
    if overlay.fields or overlay.components:
        unit.overlay = overlay
    elif overlay.resources == [directory]:
        unit.path = directory
    elif sorted(overlay.resources) == sorted(list_manifest_files(directory, recursive=True)):
        unit.files, unit.settings["recursive"] = [directory], True
    else:
        unit.overlay = overlay
    spec.reject_keys("patchesStrategicMerge", "patchesJson6902")

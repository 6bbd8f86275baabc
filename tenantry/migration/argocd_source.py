"""Imports Argo CD's Applications, also those that another Application deploys."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.objects import HOOK_ANNOTATION, Object, ObjectRef, get_annotations, get_nested
from tenantry.migration.argocd_application import SourceTranslator, translate_ignore_rule
from tenantry.migration.charts import ChartResolver
from tenantry.migration.checkouts import Checkouts
from tenantry.migration.model import ImportedRelease, ImportedSet, ImportedUnit, ImportResult
from tenantry.migration.object_store import ObjectStore, list_ancestors, render_offline
from tenantry.migration.rules import exclude_objects, list_objects, translate_annotations
from tenantry.migration.source_files import SourceFiles
from tenantry.migration.spec_reader import SpecReader

GROUP = "argoproj.io"
APPLICATION, APPLICATION_SET, PROJECT = (
    (GROUP, kind) for kind in ("Application", "ApplicationSet", "AppProject")
)
ARGOCD_KINDS = (APPLICATION, APPLICATION_SET, PROJECT)
LOCAL_DESTINATIONS = ("in-cluster", "https://kubernetes.default.svc")
ARGOCD_HOOK_ANNOTATION, WAVE_ANNOTATION = "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave"
# Without a finalizer and automated sync, an Application changes nothing, also when it is deleted.
STOP_PATCH = {"metadata": {"finalizers": None}, "spec": {"syncPolicy": {"automated": None}}}


@dataclass
class ArgoCdImporter:
    cluster: str  # where Argo CD runs
    context: str
    find_cluster: Callable[[str], str | None]  # returns the key for the name or the URL of a destination
    store: ObjectStore
    checkouts: Checkouts
    charts: ChartResolver
    result: ImportResult
    _units: dict[ObjectRef, list[ImportedUnit]] = field(default_factory=dict)
    _parents: dict[ObjectRef, ObjectRef] = field(default_factory=dict)

    async def import_objects(self) -> None:
        while pending := [ref for ref in self.store.list_refs(APPLICATION) if ref not in self._units]:
            for ref in pending:
                self._units[ref] = await self._import_application(ref)
                self.result.units += self._units[ref]
        self._order_by_waves()
        for ref in self.store.list_refs(PROJECT):
            self.result.add_omission(str(ref), "an AppProject")
        for ref in self.store.list_refs(APPLICATION_SET):
            advice = (
                "its Applications are imported" if self.store.client else "import from the cluster instead"
            )
            self.result.add_omission(str(ref), f"the generators of an ApplicationSet ({advice})")
        # A parent would revert its child's patch, and so would an ApplicationSet.
        refs = [*self._units, *(self.store.list_refs(APPLICATION_SET) if self.store.client else ())]
        for ref in sorted(refs, key=lambda item: (len(list_ancestors(item, self._parents)), item)):
            self.result.add_controller_commands(self.context, ref, STOP_PATCH if ref in self._units else None)

    async def _import_application(self, ref: ObjectRef) -> list[ImportedUnit]:
        application, units = SpecReader(self.store.objects[ref]), list[ImportedUnit]()
        invalid_unit = ImportedSet(str(ref), ref.name, self.cluster)
        for owner in get_nested(application.content, "metadata", "ownerReferences") or ():
            self._parents[ref] = ObjectRef(GROUP, owner["kind"], ref.namespace, owner["name"])
        with invalid_unit.block_on_error():
            spec, sync = application.get_child("spec"), application.get_child("status").get_child("sync")
            spec.reject_keys("sourceHydrator")
            sources = spec.get_children("sources") or [spec.get_child("source")]
            url_by_ref = {source.get("ref", ""): source.get("repoURL", "") for source in sources}
            versions = dict(enumerate(sync.get_strings("revisions") or [sync.get("revision", "")]))
            for index, source in enumerate(sources):
                if source.get("ref", "") and not source.get("path", "") and not source.get("chart", ""):
                    source.skip_keys("targetRevision")
                    continue
                translator = SourceTranslator(source, url_by_ref, self.checkouts, self.charts)
                units += filter(
                    None, [await self._import_source(ref, spec, translator, versions.get(index, ""))]
                )
            self.result.add_unread_fields(str(ref), spec)
        return [invalid_unit] if invalid_unit.blockers else units

    async def _import_source(
        self, ref: ObjectRef, spec: SpecReader, translator: SourceTranslator, synced_version: str
    ) -> ImportedUnit | None:
        """Return the unit for the source of `translator`, or None if it has only Argo CD's own objects."""
        destination, documents = spec.get_child("destination"), list[Document]()
        address = destination.get("server", "") or destination.get("name", "")
        cluster = self.cluster if address.rstrip("/") in LOCAL_DESTINATIONS else self.find_cluster(address)
        namespace = destination.get("namespace", "") or "default"
        unit: ImportedUnit = ImportedSet(
            str(ref), ref.name, cluster or self.cluster, {"namespace": namespace}
        )
        with unit.block_on_error():
            directory = translator.find_directory(ref.name)
            translator.source.reject_keys("plugin")
            if isinstance(unit, ImportedSet) and directory and not (directory / "Chart.yaml").is_file():
                translator.translate_directory(unit, directory)
                documents = await SourceFiles(self.result).read_set(unit)
                self._check_annotations(unit, documents, (ARGOCD_HOOK_ANNOTATION, HOOK_ANNOTATION))
            else:
                unit = ImportedRelease(
                    unit.origin, ref.name, unit.cluster, release=ref.name, namespace=namespace
                )
                with unit.block_on_error():
                    await translator.translate_chart(unit, directory, synced_version)
                    documents = await self._render_if_needed(unit)
        translate_annotations(unit, list_objects(documents), self.result)
        if not cluster:
            unit.blockers.append(
                f"its destination is unknown. Import again with --destination {address}=CONTEXT"
            )
        for rule in spec.get_children("ignoreDifferences"):
            with unit.block_on_error():
                translate_ignore_rule(unit, rule)
        return unit if self._split_objects(ref, unit, documents) or unit.blockers else None

    async def _render_if_needed(self, unit: ImportedRelease) -> list[Document]:
        """Return the objects of `unit`, except Helm's hooks, or none if it does not refer to Argo CD."""
        if unit.blockers:
            return []
        chart = await self.charts.loader.start_load(unit.chart)
        if GROUP.encode() not in chart.template_source and GROUP not in str(unit.values):
            return []
        documents = await render_offline(chart, unit.release, unit.namespace, unit.values)
        self._check_annotations(unit, documents, [ARGOCD_HOOK_ANNOTATION])
        return documents

    def _check_annotations(
        self, unit: ImportedUnit, documents: Sequence[Document], hook_keys: Sequence[str]
    ) -> None:
        annotated = [(body, get_nested(body, "metadata", "annotations") or {}) for body, _ in documents]
        if hooks := [body for body, annotations in annotated if annotations.keys() & set(hook_keys)]:
            names = (
                f"{body['kind']} {body['metadata'].get('name') or body['metadata'].get('generateName')}"
                for body in hooks
            )
            unit.blockers.append(f"its sync hooks would be applied as ordinary objects: {', '.join(names)}")
        if any(
            WAVE_ANNOTATION in annotations and body.get("kind") != APPLICATION[1]
            for body, annotations in annotated
        ):
            self.result.add_omission(unit.origin, "the sync waves of its objects")

    def _split_objects(self, ref: ObjectRef, unit: ImportedUnit, documents: Sequence[Document]) -> bool:
        """Exclude Argo CD's objects among `documents` from `unit`, and return whether it may have others."""
        bodies = list_objects(documents)
        self.store.add_objects(
            body for body in bodies if ObjectRef.from_object(body).group_kind in ARGOCD_KINDS
        )
        resources: list[Object] = get_nested(self.store.objects[ref], "status", "resources") or []
        refs = [self.store.get_ref(body) for body in bodies] or [
            ObjectRef(*(item.get(key, "") for key in ("group", "kind", "namespace", "name")))
            for item in resources
        ]
        children = [child for child in refs if child.group_kind in ARGOCD_KINDS]
        self._parents |= {child: ref for child in children if child != ref}
        exclude_objects(
            unit, ({"group": GROUP, "kind": kind} for kind in sorted({child.kind for child in children}))
        )
        return not refs or len(children) < len(refs)

    def _order_by_waves(self) -> None:
        """Make each Application depend on those of the previous sync wave of its parent."""
        waves_by_parent: defaultdict[ObjectRef | None, defaultdict[int, list[ImportedUnit]]]
        waves_by_parent = defaultdict(lambda: defaultdict(list))
        for ref, units in self._units.items():
            wave = str(get_annotations(self.store.objects[ref]).get(WAVE_ANNOTATION, "0"))
            if units and wave.removeprefix("-").isdecimal():
                waves_by_parent[self._parents.get(ref)][int(wave)] += units
        for waves in waves_by_parent.values():
            for earlier, later in pairwise(sorted(waves)):
                for unit in waves[later]:
                    unit.dependencies += waves[earlier]

"""Substitutes variables in loaded or rendered objects, patches them, and normalizes them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from tenantry.errors import TenantryError
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.manifests.documents import Document
from tenantry.kube.manifests.normalize import normalize_object
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.render.patches import Patch, apply_patches
from tenantry.render.strategic_merge import StrategicMerger
from tenantry.render.variables import ClusterVariables, Origin


@dataclass(frozen=True)
class Transform:
    """What one unit does to its objects on one cluster."""

    config_path: str = ""
    variables: ClusterVariables | None = None  # None if nothing is substituted
    patches: Sequence[Patch] = ()  # with their variables expanded
    requires_matches: bool = True  # a patch that is not optional must match an object


def expand_patches(patches: Sequence[Patch], variables: ClusterVariables, config_path: str) -> list[Patch]:
    """Return the `patches` of the unit `config_path`, with `variables` expanded."""
    return [
        msgspec.convert(
            variables.expand_value(msgspec.to_builtins(patch), f"tenantry:{config_path}.patches[{index}]"),
            Patch,
        )
        for index, patch in enumerate(patches)
    ]


@dataclass(frozen=True)
class Pipeline:
    transform: Transform
    namespace: str  # of the namespaced objects that name none
    discovery: Discovery
    merger: StrategicMerger
    # Returns where to look for an undefined variable in the document with the given origin.
    locate_variables: Callable[[str], Origin] = field(default=str)

    async def process_documents(self, raw_documents: Iterable[Document]) -> list[Document]:
        """Return `raw_documents` as they are applied. Targets are matched before any patch applies."""
        variables, patches = self.transform.variables, list(enumerate(self.transform.patches))
        documents: list[Document | None] = []
        jobs, matched_indexes = {}, set[int]()
        for raw_body, origin in raw_documents:
            body = variables.expand_object(raw_body, self.locate_variables(origin)) if variables else raw_body
            documents.append(document := Document(normalize_object(body, origin), origin))
            if patches:
                ref = self._resolve_ref(document.body)
                if matches := [item for item in patches if item[1].matches_object(ref, document.body)]:
                    jobs[len(documents) - 1] = Document(body, origin), matches
                    matched_indexes.update(index for index, _ in matches)
        for index, patch in patches if self.transform.requires_matches else ():
            if index not in matched_indexes and not patch.is_optional:
                raise TenantryError(
                    f"{self._describe_patch(index)} matches no object: its target has "
                    f"{patch.describe_target()}. Correct the target, or set `optional: true` on the patch."
                )
        results = await gather_or_cancel(
            apply_patches(document, matches, self.merger, self._describe_patch)
            for document, matches in jobs.values()
        )
        for position, result in zip(jobs, results, strict=True):
            documents[position] = result
        return list(filter(None, documents))

    def _resolve_ref(self, body: Object) -> ObjectRef:
        """Return the ref that `body` has on the cluster. A kind that is not served counts as namespaced."""
        ref = ObjectRef.from_object(body)
        api = self.discovery.get_preferred_resource(ref.group_kind)
        return ref._replace(namespace="" if api and not api.namespaced else ref.namespace or self.namespace)

    def _describe_patch(self, index: int) -> str:
        return f"tenantry:{self.transform.config_path}.patches[{index}] on cluster {self.discovery.cluster}"

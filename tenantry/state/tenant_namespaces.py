"""Selects the Namespaces that usage profiles apply to, and detects changes that affect those profiles."""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
import orjson

from tenantry.kube.model.objects import Object, get_annotations, get_labels, is_terminating
from tenantry.kube.model.selectors import SelectorTerm, matches_terms

ORGANIZATION_LABEL = "appuio.io/organization"  # the usual label of a tenant's Namespace


class TenantNamespaces(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An ObjectSet's `tenants` input."""

    selectors: list[list[SelectorTerm]] = msgspec.field(name="selectors")
    # The prefix of the annotations that transformers read. If empty, they can read any annotation or label.
    annotation_prefix: str = msgspec.field(name="prefix")
    # Each Namespace's fingerprint at the last run.
    fingerprint_by_namespace: dict[str, str] = msgspec.field(name="served", default_factory=dict)

    def compute_fingerprint(self, namespace: Object) -> str:
        """Hash the selector matches of `namespace` and the metadata that transformers can read.

        Return "" if `namespace` is terminating or matches no profile.
        """
        matches = [matches_terms(get_labels(namespace), terms) for terms in self.selectors]
        if is_terminating(namespace) or not any(matches):
            return ""
        metadata_maps = [
            get_annotations(namespace),
            *([] if self.annotation_prefix else [get_labels(namespace)]),
        ]
        relevant_metadata = [
            {
                key: value
                for key, value in metadata_map.items()
                if key.startswith(self.annotation_prefix) and not key.startswith("tenantry/")
            }
            for metadata_map in metadata_maps
        ]
        return sha256(orjson.dumps([matches, relevant_metadata], option=orjson.OPT_SORT_KEYS)).hexdigest()[
            :12
        ]

    def list_changed_namespaces(self, namespaces: Iterable[Object]) -> list[str]:
        """Return the sorted names of the non-terminating `namespaces` whose fingerprint has changed."""
        active_namespaces = (
            (namespace["metadata"]["name"], namespace)
            for namespace in namespaces
            if not is_terminating(namespace)
        )
        return sorted(
            name
            for name, namespace in active_namespaces
            if self.compute_fingerprint(namespace) != self.fingerprint_by_namespace.get(name, "")
        )

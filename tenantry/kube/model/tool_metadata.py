"""The labels and annotations with which deployment tools track their objects."""

from tenantry.kube.model.objects import Object, get_annotations, get_labels
from tenantry.kube.model.ownership import APP_LABEL, RELEASE_ANNOTATION

HELM_NAME_ANNOTATION = "meta.helm.sh/release-name"
HELM_NAMESPACE_ANNOTATION = "meta.helm.sh/release-namespace"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
FLUX_RELEASE_LABEL = "helm.toolkit.fluxcd.io/name"
# Of an object's tools, the first is the one that has deployed it.
TOOL_BY_KEY = {
    FLUX_RELEASE_LABEL: "Flux",
    "helm.toolkit.fluxcd.io/namespace": "Flux",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "kustomize.toolkit.fluxcd.io/namespace": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/installation-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    HELM_NAME_ANNOTATION: "Helm",
    HELM_NAMESPACE_ANNOTATION: "Helm",
}


def find_tool(live: Object) -> str:
    """Return the name of the other tool that tracks `live`, or ""."""
    keys = {*get_labels(live), *get_annotations(live)}
    return next((tool for key, tool in TOOL_BY_KEY.items() if key in keys), "")


def list_tracking_paths(live: Object) -> set[tuple[str, ...]]:
    """Return the key paths of the tracking metadata, also Tenantry's, that an adoption of `live` replaces."""
    keys = [*TOOL_BY_KEY, APP_LABEL, RELEASE_ANNOTATION]
    keys += [MANAGED_BY_LABEL] if HELM_NAME_ANNOTATION in get_annotations(live) else []
    return {("metadata", section, key) for section in ("labels", "annotations") for key in keys}


def strip_tool_metadata(body: Object) -> Object:
    """Return the normalized `body` without the tracking metadata of other tools."""
    metadata = dict(body["metadata"])
    for section in metadata.keys() & {"labels", "annotations"}:
        if entries := {key: value for key, value in metadata.pop(section).items() if key not in TOOL_BY_KEY}:
            metadata[section] = entries
    return body | {"metadata": metadata}


def is_claimed_by_helm(body: Object, live: Object) -> bool:
    """Return whether `body` is of an app's release, and `helm install` would take `live` for its own."""
    return RELEASE_ANNOTATION in get_annotations(body) and HELM_NAME_ANNOTATION in get_annotations(live)

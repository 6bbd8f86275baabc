"""The admission webhooks among a cluster's declared objects: their backends, and what they admit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenantry.kube.model.objects import NAMESPACE, GroupKind, Object, ObjectRef, get_labels, get_nested
from tenantry.kube.model.references import get_pod_template, list_maps
from tenantry.kube.model.selectors import SelectorTerm, matches_terms
from tenantry.kube.model.stages import BUILT_IN_GROUPS

CONFIGURATION_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@dataclass(frozen=True)
class Webhook:
    configuration: ObjectRef
    spec: Object
    backends: list[ObjectRef]  # its Service and the workloads that it selects, as far as they are declared

    def admits_kind(self, kind: GroupKind, plural: str) -> bool:
        """Return whether a rule covers writes of `kind`, whose resource is `plural`.

        A wildcard group does not count for a custom resource: the backend may need one, for a certificate.
        """
        groups = (kind[0], "*") if kind[0] in BUILT_IN_GROUPS else (kind[0],)
        return any(
            _has_any(rule.get("apiGroups"), *groups)
            and _has_any(rule.get("resources"), plural, "*", "*/*")
            and _has_any(rule.get("operations"), "CREATE", "UPDATE", "*")
            for rule in list_maps(self.spec.get("rules"))
        )

    def selects_object(self, ref: ObjectRef, labels: Any, objects: Mapping[ObjectRef, Object]) -> bool:
        """Return whether the selectors match `ref`, which has `labels`. `objects` may have its Namespace."""
        if not matches_terms(
            labels if isinstance(labels, dict) else {}, self._parse_selector("objectSelector")
        ):
            return False
        name = ref.name if ref.group_kind == NAMESPACE else ref.namespace
        namespace = objects.get(ObjectRef(*NAMESPACE, "", name))
        namespace_labels = (get_labels(namespace) if namespace else {}) | {
            "kubernetes.io/metadata.name": name
        }
        return not name or matches_terms(namespace_labels, self._parse_selector("namespaceSelector"))

    def _parse_selector(self, field: str) -> list[SelectorTerm]:
        labels = get_nested(self.spec, field, "matchLabels") or {}
        expressions = list_maps(get_nested(self.spec, field, "matchExpressions"))
        return [
            *((key, "In", [value]) for key, value in labels.items()),
            *(
                (term.get("key", ""), term.get("operator", ""), term.get("values") or [])
                for term in expressions
            ),
        ]


def list_webhooks(objects: Mapping[ObjectRef, Object]) -> Iterator[Webhook]:
    """Yield each webhook of the configurations in `objects`, which the API server has validated."""
    for ref, body in objects.items():
        if ref.kind in CONFIGURATION_KINDS and ref.group in BUILT_IN_GROUPS:
            for spec in list_maps(body.get("webhooks")):
                yield Webhook(ref, spec, _list_backends(spec, objects))


def _list_backends(spec: Object, objects: Mapping[ObjectRef, Object]) -> list[ObjectRef]:
    namespace, name = (str(get_nested(spec, "clientConfig", "service", key)) for key in ("namespace", "name"))
    service = ObjectRef("", "Service", namespace, name)
    if service not in objects:
        return []
    selector = get_nested(objects[service], "spec", "selector") or {}
    backends = [service]
    for ref, body in objects.items() if selector else ():
        if ref.namespace == namespace:
            labels = get_nested(get_pod_template(ref, body), "metadata", "labels") or {}
            if selector.items() <= labels.items():
                backends.append(ref)
    return backends


def _has_any(values: Any, *expected: str) -> bool:
    return isinstance(values, list) and any(value in values for value in expected)

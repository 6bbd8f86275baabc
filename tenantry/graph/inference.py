"""Infers the dependencies between the objects that are declared on one cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from tenantry.graph.units import Edge, Node
from tenantry.kube.client.discovery import list_crd_resources
from tenantry.kube.model import references
from tenantry.kube.model.deletion_policy import follows_namespace
from tenantry.kube.model.objects import (
    CRD,
    NAMESPACE,
    RBAC_GROUP,
    GroupKind,
    Object,
    ObjectRef,
    get_labels,
    get_nested,
)
from tenantry.kube.model.webhooks import list_webhooks

POD = ("", "Pod")


class Cause(IntEnum):
    """The cause of a dependency. If dependencies form a cycle, those with a lower value are kept."""

    PREREQUISITE = 0  # the object's Namespace or CRD
    TOKEN = 1  # the ServiceAccount of a token Secret
    PROFILE = 2  # a quota or default in the object's Namespace
    REFERENCE = 3  # an object that a workload or a binding names
    WEBHOOK = 4  # a webhook that admits the object, or the backend of a webhook. It must be ready


class Dependency(NamedTuple):
    dependent: ObjectRef
    dependency: ObjectRef
    cause: Cause

    @property
    def reason(self) -> str:
        if self.cause is Cause.PROFILE:
            return f"usage profile of Namespace {self.dependency.namespace}"
        if self.cause is Cause.WEBHOOK:
            return f"webhook {self.dependency}"
        return f"CRD {self.dependency.name}" if self.dependency.group_kind == CRD else str(self.dependency)


def infer_dependencies(
    objects: Mapping[ObjectRef, Object], plurals: Mapping[GroupKind, str]
) -> list[Dependency]:
    """Return the dependencies between `objects`. `plurals` has the resource name of each served kind."""
    crd_resources = {
        api: ref for ref, body in objects.items() if ref.group_kind == CRD for api in list_crd_resources(body)
    }
    crds = {api.group_kind: ref for api, ref in crd_resources.items()}
    candidates = [
        *_list_prerequisites(objects, crds),
        *_list_profile_objects(objects),
        *_list_references(objects),
        *_list_admissions(objects, {**plurals, **{api.group_kind: api.plural for api in crd_resources}}),
    ]
    return [candidate for candidate in candidates if candidate.dependency in objects]


def list_inferred_edges(
    cluster: str, dependencies: Iterable[Dependency], unit_by_ref: Mapping[ObjectRef, str]
) -> list[Edge]:
    """Return an edge on `cluster` for each pair of units and kind of cause in `dependencies`."""
    examples: dict[tuple[str, str, Cause, bool], Dependency] = {}
    for item in dependencies:
        dependent, dependency = unit_by_ref[item.dependent], unit_by_ref[item.dependency]
        if dependent != dependency:
            examples.setdefault((dependent, dependency, item.cause, item.dependency.kind == CRD[1]), item)
    return [
        Edge(Node(dependent, cluster), Node(dependency, cluster), example.reason)
        for (dependent, dependency, _, _), example in examples.items()
    ]


def _list_prerequisites(
    refs: Iterable[ObjectRef], crds: Mapping[GroupKind, ObjectRef]
) -> Iterator[Dependency]:
    for ref in refs:
        if ref.namespace:
            yield Dependency(ref, ObjectRef(*NAMESPACE, "", ref.namespace), Cause.PREREQUISITE)
        if crd := crds.get(ref.group_kind):
            yield Dependency(ref, crd, Cause.PREREQUISITE)


def _list_profile_objects(objects: Mapping[ObjectRef, Object]) -> Iterator[Dependency]:
    profile_refs = {ref for ref, body in objects.items() if follows_namespace(body)}
    refs_by_namespace: defaultdict[str, list[ObjectRef]] = defaultdict(list)
    for ref in sorted(profile_refs):
        refs_by_namespace[ref.namespace].append(ref)
    for ref in objects if profile_refs else ():
        if ref not in profile_refs:
            yield from (
                Dependency(ref, other, Cause.PROFILE) for other in refs_by_namespace.get(ref.namespace, ())
            )


def _list_references(objects: Mapping[ObjectRef, Object]) -> Iterator[Dependency]:
    bindings_by_account: defaultdict[ObjectRef, list[ObjectRef]] = defaultdict(list)
    for ref, body in objects.items():
        if ref.group == RBAC_GROUP and ref.kind.endswith("Binding"):
            yield Dependency(ref, references.get_bound_role(ref, body), Cause.REFERENCE)
            for account in references.list_bound_accounts(ref, body):
                bindings_by_account[account].append(ref)
        elif token_account := references.get_token_account(ref, body):
            yield Dependency(ref, token_account, Cause.TOKEN)
    for ref, body in objects.items():
        if template := references.get_pod_template(ref, body):
            for other in references.list_pod_references(ref.namespace, template):
                for dependency in (other, *bindings_by_account.get(other, ())):
                    yield Dependency(ref, dependency, Cause.REFERENCE)


def _list_admissions(
    objects: Mapping[ObjectRef, Object], plurals: Mapping[GroupKind, str]
) -> Iterator[Dependency]:
    webhooks = list(list_webhooks(objects))
    refs_by_kind: defaultdict[GroupKind, list[ObjectRef]] = defaultdict(list)
    for ref in objects if webhooks else ():
        refs_by_kind[ref.group_kind].append(ref)
    for webhook in webhooks:
        yield from (Dependency(webhook.configuration, backend, Cause.WEBHOOK) for backend in webhook.backends)
        admits_pods = webhook.admits_kind(POD, "pods")
        for kind, refs in refs_by_kind.items():
            admits_kind = webhook.admits_kind(kind, plurals.get(kind, ""))
            for ref in refs if admits_kind or admits_pods else ():
                label_sets = [get_labels(objects[ref])] if admits_kind else []
                if admits_pods and (template := references.get_pod_template(ref, objects[ref])):
                    label_sets.append(get_nested(template, "metadata", "labels"))
                if any(webhook.selects_object(ref, labels, objects) for labels in label_sets):
                    for dependency in (webhook.configuration, *webhook.backends):
                        yield Dependency(ref, dependency, Cause.WEBHOOK)

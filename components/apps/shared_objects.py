"""Declares the objects that an app's releases can share with other units: Namespaces, and those in crds/."""

from collections.abc import Iterator, Mapping, Sequence

from components.apps.release_plan import ReleasePlanner
from components.apps.targets import Target
from components.framework.declare import SharedObject
from tenantry.kube.client.listing import get_objects
from tenantry.kube.diff.fields import find_differences
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.kube.model.objects import (
    NAMESPACE,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    is_terminating,
    with_metadata,
)
from tenantry.kube.model.tool_metadata import HELM_NAME_ANNOTATION
from tenantry.rollout.payload import TargetStep


def list_shared_documents(planner: ReleasePlanner, target: Target, step: TargetStep) -> Iterator[Document]:
    """Yield the Namespace of `target`, and the objects in the chart's crds/ that `step` uses."""
    metadata = {"name": target.namespace, "labels": planner.spec.namespace_labels}
    yield Document({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, planner.config_path)
    for body, origin in planner.desired.chart.select_crds(step.record.current.crd_paths):
        ref = ObjectRef.from_object(body)
        api = planner.context.discovery.get_preferred_resource(ref.group_kind)
        if api and ref.namespace != (namespace := (ref.namespace or target.namespace) * api.namespaced):
            body = with_metadata(body, namespace=namespace)
        yield Document(body, origin)


async def declare_shared_objects(
    planner: ReleasePlanner,
    steps: Mapping[Target, TargetStep],
    documents_by_target: Mapping[Target, list[Document]],
    release_objects: Sequence[DeclaredObject],
) -> tuple[list[SharedObject], list[str]]:
    """Return the objects of `documents_by_target` that the app can declare, and notes for the plan.

    An existing object that is neither owned nor adopted is used without modification.
    """
    context, release_refs = planner.context, Declaration(release_objects).unscoped_refs
    desired_by_ref = {
        ref: DeclaredObject(
            with_metadata(body, labels=get_labels(body) | {ownership.APP_LABEL: planner.app}),
            origin,
            steps[target].options,
        )
        for target, documents in documents_by_target.items()
        for body, origin in documents
        if (ref := ObjectRef.from_object(body))._replace(namespace="") not in release_refs
    }
    api_by_ref = {
        ref: api
        for ref in desired_by_ref
        if (api := context.discovery.get_preferred_resource(ref.group_kind))
    }
    owned_refs, outdated_refs, has_events = set(), [], any(step.event for step in steps.values())
    for ref, live in sorted((await get_objects(context.client, api_by_ref)).items()):
        owner = ownership.get_owner(ref, live)
        if context.stored and owner == context.stored.owner:
            owned_refs.add(ref)
        if not (owner in context.owners or is_terminating(live) or _can_adopt(desired_by_ref[ref], live)):
            body = desired_by_ref.pop(ref).body
            outdated_refs += [ref] if has_events and _is_outdated(body, live) else []
    shared_objects = [
        SharedObject(
            declared,
            ref in owned_refs,
            f"namespaceLabels do not apply to {ref}, which another unit declares"
            if ref.group_kind == NAMESPACE and planner.spec.namespace_labels
            else "",
        )
        for ref, declared in desired_by_ref.items()
    ]
    return shared_objects, list(_describe_outdated(outdated_refs, planner.config_path))


def _can_adopt(declared: DeclaredObject, live: Object) -> bool:
    """`adopt: true` leaves a Namespace, and an object of another stack or Helm release, to its owner."""
    ref = ObjectRef.from_object(live)
    if declared.options.adopt is not True:
        return declared.options.allows_adoption(ref)
    if ownership.get_owner(ref, live):  # the same app may have created it under another stack
        return get_labels(live).get(ownership.APP_LABEL) == get_labels(declared.body)[ownership.APP_LABEL]
    return ref.group_kind != NAMESPACE and HELM_NAME_ANNOTATION not in get_annotations(live)


def _is_outdated(body: Object, live: Object) -> bool:
    app_label_path = ("metadata", "labels", ownership.APP_LABEL)
    # The API server omits a field that is empty or false.
    return any(
        difference.new and difference.key_path not in (app_label_path, ("metadata", "namespace"))
        for difference in find_differences(live, body, partial=True)
    )


def _describe_outdated(refs: Sequence[ObjectRef], config_path: str) -> Iterator[str]:
    if namespaces := [ref.name for ref in refs if ref.group_kind == NAMESPACE]:
        yield f"namespaceLabels apply to {format_names(namespaces)} only if `adopt` names those Namespaces"
    if names := [str(ref) for ref in refs if ref.group_kind != NAMESPACE]:
        yield (
            f"the chart's crds/ has another version of {format_names(names)}, which the app does not own "
            f"and so does not update. To update one, add it to {config_path}.adopt"
        )

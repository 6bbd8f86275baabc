"""Rebuilds the render of a release whose record was deleted, with the values that the chart had generated."""

from base64 import b64decode
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

import msgspec

from tenantry.helm.output import RenderOutput
from tenantry.helm.render_cache import Render, RenderCache
from tenantry.helm.render_request import RenderRequest
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import list_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.diff.formatting import get_common_prefix_length
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model import ownership
from tenantry.kube.model.objects import (
    NAMESPACES,
    SECRET,
    GroupKind,
    Object,
    ObjectRef,
    get_nested,
    is_terminating,
    with_metadata,
)
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.rollout.release_record import get_release_key, is_release_record_or_hook

MIN_CONSTANT_LENGTH = 5
MAX_PASSWORD_LENGTH = 256


async def list_release_objects(
    client: Client,
    discovery: Discovery,
    request: RenderRequest,
    output: RenderOutput,
    other_kinds: Collection[GroupKind],
) -> list[Object]:
    """Return the live objects and hooks of the release, of the kinds in `output` and of `other_kinds`.

    Return none if the release's Namespace was deleted: its data is then lost, and it must be reinstalled.
    """
    namespace = await client.get_by_path(NAMESPACES.build_path(name=request.namespace))
    if not namespace or is_terminating(namespace):
        return []
    refs = [ObjectRef.from_object(body) for body, _ in (*output.objects, *output.hooks)]
    namespaces = {request.namespace, *(ref.namespace for ref in refs if ref.namespace)}
    apis = filter(
        None, map(discovery.get_preferred_resource, {SECRET, *other_kinds, *(ref.group_kind for ref in refs)})
    )
    lists = await gather_or_cancel(
        list_in_namespaces(client, api, namespaces, ownership.OWNER_LABEL) for api in apis
    )
    return [
        live
        for objects in lists
        for ref, live in objects.items()
        if get_release_key(live) == request.key
        and ownership.get_owner(ref, live)
        and not is_terminating(live)
    ]


def is_installed(live_objects: Sequence[Object]) -> bool:
    """Return whether `live_objects` has an object that is not a record, a hook, a Namespace or a CRD.

    Those can remain from an install that failed before any other write.
    """
    return any(
        not is_release_record_or_hook(live)
        and get_stage(ObjectRef.from_object(live).group_kind) is not Stage.PREREQUISITES
        for live in live_objects
    )


async def recover_render(
    render_cache: RenderCache, request: RenderRequest, earlier_objects: Sequence[Object], *, is_upgrade: bool
) -> Render:
    """Render `request`, and take each generated value from the first of `earlier_objects` that has it."""
    earlier = [Document(body, "") for body in earlier_objects]
    # An install found none of the release's objects, and a chart can render one only in that case.
    hidden_paths = [] if is_upgrade else sorted(render_cache.list_own_paths(request, earlier))
    render = await render_cache.render_fresh(request, is_upgrade, hidden_paths)
    output = match_output(render.output, earlier_objects, request.namespace)
    return await render_cache.rerender_release(request, msgspec.structs.replace(render, output=output))


def match_output(output: RenderOutput, earlier_objects: Sequence[Object], namespace: str) -> RenderOutput:
    """Return those of `earlier_objects` that match the objects and the hooks of `output`, in `namespace`."""
    return RenderOutput(
        _match_objects(output.objects, earlier_objects, namespace),
        _match_objects(output.hooks, earlier_objects, namespace),
    )


async def restore_passwords(
    render_cache: RenderCache, request: RenderRequest, render: Render, earlier_objects: Sequence[Object]
) -> Render:
    """Return `render` with the earlier value of each key of a Secret that is entirely random.

    The values come from `earlier_objects`. This is for a `request` whose inputs have changed, where a value
    that is only partly random may have to change.
    """

    def restore_secrets(documents: list[Document], other_documents: list[Document]) -> list[Document]:
        earlier = {
            ObjectRef.from_object(body): body
            for body, _ in _match_objects(documents, earlier_objects, request.namespace)
        }
        others = {ObjectRef.from_object(body): body for body, _ in other_documents}
        restored = []
        for body, origin in documents:
            ref, data = ObjectRef.from_object(body), body.get("data") or {}
            if ref.group_kind == SECRET and data:
                old_data, other_data = (
                    get_nested(bodies.get(ref), "data") or {} for bodies in (earlier, others)
                )
                keys = data.keys() & old_data.keys() & other_data.keys()
                body = body | {
                    "data": data
                    | {key: old_data[key] for key in keys if _is_random(data[key], other_data[key])}
                }
            restored.append(Document(body, origin))
        return restored

    output, other = render.output, await render_cache.render_like(request, render)
    objects, hooks = (
        restore_secrets(output.objects, other.objects),
        restore_secrets(output.hooks, other.hooks),
    )
    return msgspec.structs.replace(render, output=RenderOutput(objects, hooks))


def _is_random(first_encoded: str, second_encoded: str) -> bool:
    """Return whether two renders of a value have no constant part."""
    first, second = (b64decode(encoded) for encoded in (first_encoded, second_encoded))
    if first == second or len(first) > MAX_PASSWORD_LENGTH:
        return False
    return (
        SequenceMatcher(None, first, second, autojunk=False).find_longest_match().size < MIN_CONSTANT_LENGTH
    )


def _match_objects(
    documents: Sequence[Document], earlier_objects: Sequence[Object], namespace: str
) -> list[Document]:
    """Return the earlier object for each of `documents`: by name, or by the prefix of a generated name."""

    def get_scoped_ref(body: Object) -> ObjectRef:
        ref = ObjectRef.from_object(body)
        return ref._replace(namespace=ref.namespace or namespace)

    by_ref = {get_scoped_ref(body): body for body in reversed(earlier_objects)}
    unmatched_refs = sorted(by_ref.keys() - {get_scoped_ref(body) for body, _ in documents})
    matches = []
    for body, origin in documents:
        ref = get_scoped_ref(body)
        if ref not in by_ref:
            prefix_lengths = {
                other: get_common_prefix_length(other.name, ref.name)
                for other in unmatched_refs
                if other.group_kind == ref.group_kind
            }
            ref = max(prefix_lengths, key=prefix_lengths.__getitem__, default=ref)
            unmatched_refs = [other for other in unmatched_refs if other != ref]
        if ref in by_ref:
            matches.append(
                Document(with_metadata(by_ref[ref], namespace=ObjectRef.from_object(body).namespace), origin)
            )
    return matches

"""Bulk reads, which also work for a user whose permissions cover only some namespaces."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TypeVar

from tenantry.kube.client import limiter
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import gather_or_cancel, run_for_each
from tenantry.kube.model.objects import NAMESPACES, ApiResource, Object, ObjectRef

T = TypeVar("T")
MAX_NAMESPACED_LISTS = 4


async def run_in_namespaces(
    api: ApiResource, namespaces: Collection[str], operation: Callable[[str], Awaitable[T]]
) -> list[T]:
    """Call `operation` for each of `namespaces`, and return the results.

    Call it once with "" instead if `api` is cluster-scoped, or if a cluster-wide call is cheaper and
    permitted.
    """
    if not api.namespaced or len(namespaces) > MAX_NAMESPACED_LISTS:
        try:
            return [await operation("")]
        except ApiError as error:
            if error.code != 403 or not api.namespaced:
                raise
    return await gather_or_cancel(operation(namespace) for namespace in namespaces if namespace)


async def list_in_namespaces(
    client: Client,
    api: ApiResource,
    namespaces: Collection[str],
    selector: str = "",
    *,
    metadata_only: bool = False,
) -> dict[ObjectRef, Object]:
    """Return the objects of `api` in `namespaces` that match the label `selector`, listed with `client`.

    `metadata_only` requests only their metadata.
    """
    query = {"labelSelector": selector} if selector else {}
    list_results = await run_in_namespaces(
        api,
        namespaces,
        lambda namespace: client.list_objects(api, namespace, query, metadata_only=metadata_only),
    )
    objects = {api.get_ref(item): item for items, _ in list_results for item in items}
    return {ref: item for ref, item in objects.items() if not api.namespaced or ref.namespace in namespaces}


async def get_objects(client: Client, api_by_ref: Mapping[ObjectRef, ApiResource]) -> dict[ObjectRef, Object]:
    """Return the objects in `api_by_ref` that exist, read with `client`.

    For a kind with many refs, a metadata-only list first excludes the missing objects.
    """
    refs_by_api: defaultdict[ApiResource, list[ObjectRef]] = defaultdict(list)
    for ref, api in api_by_ref.items():
        refs_by_api[api].append(ref)
    objects = {}

    async def fetch_object(ref: ObjectRef) -> None:
        if live := await client.get(api_by_ref[ref], ref):
            objects[ref] = live

    async def fetch_kind(api: ApiResource, refs: list[ObjectRef]) -> None:
        if len(refs) > limiter.MAX_CONCURRENCY:
            existing = await list_in_namespaces(
                client, api, {ref.namespace for ref in refs}, metadata_only=True
            )
            refs = [ref for ref in refs if ref in existing]
        await run_for_each(refs, fetch_object)

    await fetch_kind(NAMESPACES, namespace_refs := refs_by_api.pop(NAMESPACES, []))
    missing_namespaces = {ref.name for ref in namespace_refs if ref not in objects}
    await gather_or_cancel(
        fetch_kind(api, [r for r in refs if r.namespace not in missing_namespaces])
        for api, refs in refs_by_api.items()
    )
    return objects

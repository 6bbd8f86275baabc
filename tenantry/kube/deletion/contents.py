"""Lists the contents of a Namespace or workspace, which the plan shows before they are deleted."""

from collections import defaultdict
from collections.abc import Collection

from tenantry.kube.client.discovery import Discovery, discover_resources
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.listing import list_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.deletion.guards import is_namespace_default
from tenantry.kube.model.objects import ApiResource, ObjectRef

Contents = tuple[tuple[str, str], ...]
IGNORED_KINDS = ("Event", "LogicalCluster")
UNLISTABLE = "(cannot be listed)"


async def list_namespace_contents(
    client: Client, discovery: Discovery, namespaces: Collection[str]
) -> dict[str, Contents]:
    """Return the kind and name of each object in each of `namespaces`, except Kubernetes' defaults."""
    contents: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)

    async def list_kind(api: ApiResource) -> None:
        try:
            for ref in await list_in_namespaces(client, api, namespaces, metadata_only=True):
                if not is_namespace_default(ref):
                    contents[ref.namespace].append((ref.kind, ref.name))
        except ApiError as error:
            for namespace in namespaces if error.code != 404 else ():
                contents[namespace].append((api.kind, UNLISTABLE))

    await gather_or_cancel(
        list_kind(api) for api in _select_content_apis(discovery) if api.namespaced and namespaces
    )
    return {
        namespace: (*sorted(contents[namespace]), *_list_unavailable_groups(discovery))
        for namespace in namespaces
    }


async def list_workspace_contents(client: Client) -> Contents:
    """Return the kind and path of each object in the workspace of `client`, except Kubernetes' defaults."""
    discovery = await discover_resources(client)

    async def list_kind(api: ApiResource) -> list[tuple[str, str]]:
        try:
            items, _ = await client.list_objects(api, metadata_only=True)
        except ApiError as error:
            return [(api.kind, UNLISTABLE)] if error.code != 404 else []
        refs: list[ObjectRef] = [api.get_ref(item) for item in items]
        return [(ref.kind, ref.path) for ref in refs if not is_namespace_default(ref)]

    item_lists = await gather_or_cancel(map(list_kind, _select_content_apis(discovery)))
    return (*sorted(item for items in item_lists for item in items), *_list_unavailable_groups(discovery))


def _select_content_apis(discovery: Discovery) -> list[ApiResource]:
    return [api for api in discovery.deletable_resources if api.kind not in IGNORED_KINDS]


def _list_unavailable_groups(discovery: Discovery) -> Contents:
    return tuple((group, UNLISTABLE) for group in sorted(discovery.unavailable_groups))

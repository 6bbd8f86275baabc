"""Fills an OwnerGraph from metadata-only lists. Each kind is listed at most once per namespace."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from tenantry.kube.client.discovery import Discovery, discover_resources
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.listing import MAX_NAMESPACED_LISTS
from tenantry.kube.client.tasks import gather_or_cancel, run_for_each
from tenantry.kube.deletion.guards import DATA_KINDS
from tenantry.kube.deletion.owner_graph import (
    OwnerGraph,
    OwnerGraphNode,
    get_owner_kind,
    get_owner_references,
)
from tenantry.kube.model.objects import ApiResource, GroupKind, Object, ObjectRef, format_group_kind

CLUSTER_SCOPE = ""  # the scope that covers all namespaces and the cluster-scoped kinds


class OwnerReader:
    """Loads objects and their owners into `graph`, and records the lists and reads that failed."""

    def __init__(self, client: Client, discovery: Discovery | None = None) -> None:
        self.client, self.graph = client, OwnerGraph()
        self.unreadable_uids: set[str] = set()  # owners that may exist and have owners themselves
        self._discovery = discovery
        # List results by kind, then by scope. None means that the request failed.
        self._lists: defaultdict[GroupKind, dict[str, list[OwnerGraphNode] | None]] = defaultdict(dict)

    async def get_discovery(self) -> Discovery:
        self._discovery = self._discovery or await discover_resources(self.client)
        return self._discovery

    async def load_all_kinds(self, scopes: Collection[str]) -> None:
        """Load the objects of every kind that can be a dependent, in each of `scopes`."""
        apis = _select_dependent_apis(await self.get_discovery())
        await gather_or_cancel(self.load_kind(api, scopes) for api in apis)

    async def load_kind(self, api: ApiResource, scopes: Collection[str]) -> list[OwnerGraphNode]:
        """Load and return the objects of `api` in `scopes`, skipping each scope whose list fails."""
        lists = self._lists[api.group_kind]
        namespaces = set(scopes) - {CLUSTER_SCOPE} if api.namespaced else set()
        if CLUSTER_SCOPE in scopes or len(namespaces) > MAX_NAMESPACED_LISTS:
            await self._load_list(api, CLUSTER_SCOPE)
        if (all_nodes := lists.get(CLUSTER_SCOPE)) is not None:
            return [node for node in all_nodes if CLUSTER_SCOPE in scopes or node.ref.namespace in scopes]
        await run_for_each(namespaces, lambda namespace: self._load_list(api, namespace))
        return [node for namespace in namespaces for node in lists[namespace] or ()]

    def is_unlistable(self, kind: GroupKind, scope: str) -> bool:
        """Return whether listing `kind` in `scope` has failed, and no cluster-wide list covers it."""
        lists = self._lists[kind]
        return lists.get(CLUSTER_SCOPE) is None and scope in lists and lists[scope] is None

    async def get_unlistable_kinds(self, scope: str) -> tuple[str, ...]:
        """Return the kinds and unavailable API groups that `load_all_kinds` could not list in `scope`."""
        discovery = await self.get_discovery()
        kinds = [api.group_kind for api in _select_dependent_apis(discovery)]
        return (
            *sorted(format_group_kind(kind) for kind in kinds if self.is_unlistable(kind, scope)),
            *sorted(discovery.unavailable_groups),
        )

    async def load_owners(self, nodes: Iterable[OwnerGraphNode]) -> list[OwnerGraphNode]:
        """Load the transitive owners of `nodes`. Return `nodes` and those owners."""
        visited = {node.uid: node for node in nodes}
        generation = list(visited.values())
        while references := [
            (owner, node.ref.namespace) for node in generation for owner in get_owner_references(node.live)
        ]:
            await self._load_references(references)
            owner_uids = {reference["uid"] for reference, _ in references}
            generation = [
                self.graph.nodes[uid] for uid in owner_uids if uid in self.graph.nodes and uid not in visited
            ]
            visited |= {node.uid: node for node in generation}
        return list(visited.values())

    async def _load_references(self, references: Iterable[tuple[Object, str]]) -> None:
        """Load the owners in `references`, which pairs each ownerReference with its dependent's namespace."""
        missing_refs_by_api: defaultdict[ApiResource, dict[str, ObjectRef]] = defaultdict(dict)
        for reference, namespace in references:
            uid, kind = reference["uid"], get_owner_kind(reference)
            if uid in self.graph.nodes or uid in self.graph.unresolved_uids:
                continue
            discovery = await self.get_discovery()
            api = discovery.get_preferred_resource(kind)
            if api and (namespace or not api.namespaced):
                missing_refs_by_api[api][uid] = ObjectRef(
                    *kind, namespace if api.namespaced else "", reference["name"]
                )
            else:  # the garbage collector cannot resolve it either
                self.graph.unresolved_uids.add(uid)
        await gather_or_cancel(self._load_objects(api, refs) for api, refs in missing_refs_by_api.items())

    async def _load_objects(self, api: ApiResource, refs_by_uid: dict[str, ObjectRef]) -> None:
        async def get_object(uid: str) -> None:
            try:
                if live := await self.client.get(api, refs_by_uid[uid]):
                    self.graph.add_object(api, live)
            except ApiError:
                self.graph.unresolved_uids.add(uid)
                self.unreadable_uids.add(uid)

        await self.load_kind(api, {ref.namespace for ref in refs_by_uid.values()})
        unlisted_uids = [
            uid for uid, ref in refs_by_uid.items() if self.is_unlistable(api.group_kind, ref.namespace)
        ]
        await run_for_each(unlisted_uids, get_object)

    async def _load_list(self, api: ApiResource, scope: str) -> None:
        lists = self._lists[api.group_kind]
        if scope in lists:
            return
        try:
            items, _ = await self.client.list_objects(api, scope, metadata_only=True)
        except ApiError as error:
            if error.code not in (403, 404) and api.group_kind in DATA_KINDS:
                raise
            lists[scope] = [] if error.code == 404 else None
        else:
            lists[scope] = [self.graph.add_object(api, item) for item in items]


def _select_dependent_apis(discovery: Discovery) -> list[ApiResource]:
    # The garbage collector ignores Events.
    return [api for api in discovery.deletable_resources if api.kind != "Event"]

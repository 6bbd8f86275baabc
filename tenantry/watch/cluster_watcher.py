"""Watches one cluster, with one watch per kind, and reports changes that may be drift."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing

import orjson

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.health.drift import DriftReport, detect_drift
from tenantry.kube.client.discovery import discover_resources, read_cluster_identity
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.client.watch import LISTED, list_and_watch
from tenantry.kube.model import ownership
from tenantry.kube.model.objects import NAMESPACE, ApiResource, Object, ObjectRef
from tenantry.state.deployed import DeployedComponent
from tenantry.watch.metrics import WatchMetrics

RETRY_DELAY_SECONDS = 2
DISCOVERY_TIMEOUT_SECONDS = 5  # short, because it blocks the other clusters


def compute_fingerprint(live: Object) -> int:
    """Hash `live` without the status and metadata that controllers and the API server keep updating."""
    metadata = {
        key: live["metadata"].get(key) for key in ("uid", "labels", "annotations", "deletionTimestamp")
    }
    return hash(orjson.dumps(live | {"metadata": metadata, "status": None}, option=orjson.OPT_SORT_KEYS))


class ClusterWatcher:
    def __init__(
        self, components: Sequence[DeployedComponent], on_change: Callable[[str], None], metrics: WatchMetrics
    ) -> None:
        self.components, self.cluster = components, components[0].cluster
        self._on_change, self._metrics = on_change, metrics
        self._changed_refs: set[ObjectRef] = set()
        self._client: Client | None = None
        self._kinds = {
            ObjectRef.from_object(body).group_kind for component in components for body in component.objects
        }
        self._has_tenants = any(component.tenants for component in components)
        owners = {component.stored.owner for component in components}
        # Two watchers with an equal scope open the same watches.
        self.scope = components[0].connection, self._kinds, self._has_tenants, owners
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = self._task or asyncio.ensure_future(self._watch_with_retries())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._metrics.clear_error(f"cluster {self.cluster}")

    async def detect_drift(self, *, changed_only: bool) -> list[tuple[DeployedComponent, DriftReport]]:
        """Return each component with its drift report, or an empty list if the cluster is unreachable.

        With `changed_only`, compare the objects changed since the last call first, and stop if they drifted.
        """
        changed_refs, self._changed_refs = self._changed_refs, set()
        if not (client := self._client):
            return []
        try:
            reports = await self._compare_components(client, changed_refs if changed_only else set())
        except (TenantryError, TimeoutError) as error:
            self._metrics.set_error(f"cluster {self.cluster}", str(error) or "the request timed out")
            return []
        self._metrics.clear_error(f"cluster {self.cluster}")
        return list(zip(self.components, reports, strict=True))

    async def _compare_components(self, client: Client, changed_refs: set[ObjectRef]) -> list[DriftReport]:
        with client.translate_api_errors():
            discovery = await asyncio.wait_for(discover_resources(client), DISCOVERY_TIMEOUT_SECONDS)
            for only_refs in [changed_refs, ()] if changed_refs else [()]:
                reports = await gather_or_cancel(
                    detect_drift(client, discovery, component, only_refs) for component in self.components
                )
                if any(report.needs_update for report in reports):
                    break
        return reports

    async def _watch_with_retries(self) -> None:
        while True:
            try:
                async with Client(self.components[0].connection) as client:
                    await self._watch_all_kinds(client)
            except TenantryError as error:
                self._metrics.set_error(f"cluster {self.cluster}", str(error))
            self._client = None
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _watch_all_kinds(self, client: Client) -> None:
        await read_cluster_identity(client, self.components[0].stored.identity)
        with client.translate_api_errors():
            discovery = await discover_resources(client)
            kinds = self._kinds | ({NAMESPACE} if self._has_tenants else set())
            apis = [api for kind in kinds if (api := discovery.get_preferred_resource(kind))]
            self._client = client
            self._metrics.clear_error(f"cluster {self.cluster}")
            self._on_change(self.cluster)
            rediscovery = [] if len(apis) == len(kinds) else [self._force_rediscovery()]
            await gather_or_cancel(
                [*(self._watch_kind(client, api) for api in apis), *rediscovery, asyncio.Event().wait()]
            )

    async def _force_rediscovery(self) -> None:
        """Raise after a delay, so that `_watch_with_retries` repeats discovery for the missing kinds."""
        await asyncio.sleep(10 * RETRY_DELAY_SECONDS)
        raise ClusterUnreachableError(
            f"cluster {self.cluster} does not serve all the kinds that the stack deployed to it."
        )

    async def _watch_kind(self, client: Client, api: ApiResource) -> None:
        is_unfiltered = api.group_kind == NAMESPACE and self._has_tenants
        owners = (component.stored.owner for component in self.components)
        query = {} if is_unfiltered else {"labelSelector": ownership.build_owner_selector(owners)}
        fingerprints: dict[ObjectRef, int] = {}
        async with aclosing(list_and_watch(client, api, "", query)) as events:
            async for event_type, obj in events:
                if event_type == LISTED:
                    previous_fingerprints = fingerprints
                    fingerprints = {api.get_ref(item): compute_fingerprint(item) for item in obj["items"]}
                    has_changed = fingerprints != previous_fingerprints
                elif event_type == "DELETED":
                    has_changed = fingerprints.pop(api.get_ref(obj), None) is not None
                else:
                    has_changed = fingerprints.get(api.get_ref(obj)) != (
                        fingerprint := compute_fingerprint(obj)
                    )
                    fingerprints[api.get_ref(obj)] = fingerprint
                if has_changed:
                    self._changed_refs |= set() if event_type == LISTED else {api.get_ref(obj)}
                    self._on_change(self.cluster)

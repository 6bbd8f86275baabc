"""The control loop: waits for a change, detects drift, and runs Pulumi only if there is drift to fix."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from tenantry.errors import TenantryError
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.state.deployed import DeployedComponent
from tenantry.state.reader import Deployment, read_deployment
from tenantry.telemetry import log_event
from tenantry.watch.cluster_watcher import ClusterWatcher
from tenantry.watch.metrics import WatchMetrics
from tenantry.watch.reconciler import StackLockedError

DEBOUNCE_SECONDS = 0.3  # changes with a shorter gap are coalesced
MAX_DEBOUNCE_SECONDS = 10
STACK_POLL_INTERVAL_SECONDS = 3  # for a stack that another process is updating
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 5, 300
ReconcileFunction = Callable[[str, list[str]], None]  # takes a snapshot ID, and the URNs to target


@dataclass
class WatchController:
    stack: str
    reconcile: ReconcileFunction | None  # None to report only
    verify_code: Callable[[str], None]  # raises unless the project's code is that of the encoded snapshot
    resync_seconds: float
    metrics: WatchMetrics = field(default_factory=WatchMetrics)
    _watchers: dict[str, ClusterWatcher] = field(default_factory=dict)
    _dirty_clusters: set[str] = field(default_factory=set)
    _wakeup_event: asyncio.Event = field(default_factory=asyncio.Event)
    _is_stopping: bool = False
    _verified_ids: set[str] = field(default_factory=set)  # the snapshots whose code the project has
    # Drift details by cluster and component: as last logged, and those that need an update.
    _reported_drift: dict[tuple[str, str], str] = field(default_factory=dict)
    _pending_drift: dict[tuple[str, str], str] = field(default_factory=dict)

    async def run(self, address: str) -> None:
        """Run the control loop until SIGTERM or SIGINT, and serve /healthz and /metrics on `address`."""
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._request_stop)
        async with self.metrics.start_server(address):
            try:
                await self._run_loop(await self._load_deployment())
            finally:
                await gather_or_cancel(watcher.stop() for watcher in self._watchers.values())
        log_event("stopped")

    def _request_stop(self) -> None:
        """Stop after any running update, because interrupting it would leave the stack locked."""
        self._is_stopping = True
        self._wakeup_event.set()

    def _enqueue_cluster(self, cluster: str) -> None:
        self._dirty_clusters.add(cluster)
        self._wakeup_event.set()

    async def _run_loop(self, deployment: Deployment) -> None:
        log_event(
            "watching", stack=self.stack, clusters=sorted(self._watchers), reportOnly=not self.reconcile
        )
        reload_at, retry_at, backoff = time.monotonic() + self.resync_seconds, 0.0, MIN_BACKOFF_SECONDS
        attempted_drift: dict[tuple[str, str], str] = {}
        is_fresh = True  # whether `deployment` has been read since the last comparison
        while not self._is_stopping:
            await self._wait_for_changes(reload_at)
            if self._is_stopping:
                break
            try:
                # In report-only mode no update refreshes a stale `deployment`, so only rereading the state
                # distinguishes drift from a new deployment.
                if time.monotonic() >= reload_at or not self.reconcile:
                    deployment = await self._load_deployment()
                    reload_at, is_fresh = time.monotonic() + self.resync_seconds, True
                await self._detect_drift()
                if self.reconcile and (is_fresh or self._pending_drift):
                    code_error = await self._find_code_error(deployment)
                    if code_error and not is_fresh:  # a later `pulumi up` may have deployed this code
                        reload_at = time.monotonic()
                        continue
                    self.metrics.set_error("code", code_error)
                is_fresh = False
                self.metrics.clear_error("start")
                self.metrics.set_error(
                    "stack", "" if deployment.is_complete else "the last `pulumi up` has not finished"
                )
                if not deployment.is_complete or "code" in self.metrics.errors:
                    reload_at = min(reload_at, time.monotonic() + STACK_POLL_INTERVAL_SECONDS)
                if not (self.reconcile and (snapshot_ids := self._list_drifted_snapshots(deployment))):
                    attempted_drift = {}
                    self.metrics.clear_error("update")
                elif self._pending_drift == attempted_drift and time.monotonic() < retry_at:
                    reload_at = min(reload_at, retry_at)
                else:
                    is_retry = self._pending_drift == attempted_drift
                    backoff = min(2 * backoff, MAX_BACKOFF_SECONDS) if is_retry else MIN_BACKOFF_SECONDS
                    has_run = await self._run_updates(self.reconcile, snapshot_ids, deployment)
                    attempted_drift = dict(self._pending_drift) if has_run else {}
                    retry_at = time.monotonic() + backoff
                    reload_at = time.monotonic() + (0 if has_run else STACK_POLL_INTERVAL_SECONDS)
                    await asyncio.sleep(0 if has_run else STACK_POLL_INTERVAL_SECONDS)
            except TenantryError as error:
                self.metrics.set_error("stack", str(error))
                reload_at = time.monotonic() + STACK_POLL_INTERVAL_SECONDS

    async def _find_code_error(self, deployment: Deployment) -> str:
        """Verify the code of each snapshot of the watched nodes. Return an error message, or ""."""
        snapshots, message = deployment.state.get_snapshots(), ""
        self._verified_ids = set()
        for snapshot_id in sorted(
            _list_snapshot_ids(c for c in deployment.components if not c.hold_reason) & snapshots.keys()
        ):
            try:
                await asyncio.to_thread(self.verify_code, snapshots[snapshot_id])
                self._verified_ids.add(snapshot_id)
            except TenantryError as error:
                message = str(error)
        return message

    def _list_drifted_snapshots(self, deployment: Deployment) -> list[str]:
        drifted = (c for c in deployment.components if (c.cluster, c.component) in self._pending_drift)
        return sorted(_list_snapshot_ids(drifted) & self._verified_ids)

    async def _wait_for_changes(self, deadline: float) -> None:
        """Wait until `deadline` for the first change, then debounce further changes."""
        timeout, debounce_deadline = deadline - time.monotonic(), None
        while not self._is_stopping and (debounce_deadline is None or time.monotonic() < debounce_deadline):
            try:
                await asyncio.wait_for(self._wakeup_event.wait(), max(timeout, 0.001))
            except TimeoutError:
                return
            self._wakeup_event.clear()
            timeout = DEBOUNCE_SECONDS
            debounce_deadline = debounce_deadline or time.monotonic() + MAX_DEBOUNCE_SECONDS

    async def _load_deployment(self) -> Deployment:
        """Read the stack's state, and replace each cluster watcher whose scope has changed."""
        deployment = await asyncio.to_thread(read_deployment, self.stack)
        self.metrics.redactor = deployment.redactor
        obsolete_watchers, self._watchers = self._watchers, {}
        for cluster, components in groupby(
            (component for component in deployment.components if not component.hold_reason),
            key=lambda component: component.cluster,
        ):
            new_watcher = ClusterWatcher(list(components), self._enqueue_cluster, self.metrics)
            old_watcher = obsolete_watchers.get(cluster)
            if old_watcher and old_watcher.scope == new_watcher.scope:
                old_watcher.components = new_watcher.components
                obsolete_watchers[cluster], new_watcher = new_watcher, old_watcher
            self._watchers[cluster] = new_watcher
        await gather_or_cancel(watcher.stop() for watcher in obsolete_watchers.values())
        for watcher in self._watchers.values():
            watcher.start()
        active_keys = {
            (deployed.cluster, deployed.component)
            for deployed in deployment.components
            if not deployed.hold_reason
        }
        for key in self._reported_drift.keys() - active_keys:
            for drift_map in (self._reported_drift, self._pending_drift, self.metrics.drift):
                drift_map.pop(key, None)
        self._dirty_clusters |= self._watchers.keys()
        return deployment

    async def _detect_drift(self) -> None:
        clusters, self._dirty_clusters = self._dirty_clusters & self._watchers.keys(), set()
        self._pending_drift = {
            key: details for key, details in self._pending_drift.items() if key[0] not in clusters
        }
        for cluster_reports in await gather_or_cancel(
            self._watchers[cluster].detect_drift(changed_only=bool(self.reconcile)) for cluster in clusters
        ):
            for deployed, report in cluster_reports:
                key, details = (deployed.cluster, deployed.component), report.format_details(deployed.cluster)
                if details and details != self._reported_drift.get(key):
                    self.metrics.log_drift(deployed.cluster, deployed.component, details)
                self._reported_drift[key] = details
                self.metrics.drift[key] = report.drift_count
                self._pending_drift |= {key: details} if report.needs_update else {}

    async def _run_updates(
        self, reconcile: ReconcileFunction, snapshot_ids: list[str], deployment: Deployment
    ) -> bool:
        """Call `reconcile` for `snapshot_ids` of `deployment`. Return False if the stack was locked."""
        errors = []
        for snapshot_id in snapshot_ids:
            start_time, result = time.monotonic(), "succeeded"
            log_event("updating")
            try:
                await asyncio.to_thread(reconcile, snapshot_id, deployment.state.list_reconciled_urns())
            except StackLockedError:
                result = "locked"
            except TenantryError as error:
                result = "failed"
                errors.append(str(error))
            if result != "locked":
                self.metrics.set_error("update", "\n".join(errors))
            self.metrics.run_counts[result] += 1
            self.metrics.last_run_seconds = seconds = round(time.monotonic() - start_time, 2)
            log_event("updated", result=result, seconds=seconds)
            if result == "locked" or self._is_stopping:
                break
        return result != "locked"


def _list_snapshot_ids(components: Iterable[DeployedComponent]) -> set[str]:
    return {node.snapshot_id for component in components for node in component.nodes}

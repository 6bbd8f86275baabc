"""Waits until objects are ready, deleted or drained, with one watch per kind."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing, suppress
from typing import NamedTuple

from tenantry.errors import Cause, ObjectError
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.listing import run_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel, run_for_each
from tenantry.kube.client.watch import LISTED, list_and_watch
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, ProgressCallback
from tenantry.kube.model.conditions import (
    READY,
    UNCONFIRMED,
    UNVERIFIED,
    Readiness,
    ReadinessStatus,
    report_unobserved_generation,
)
from tenantry.kube.model.objects import ApiResource, Object, ObjectRef, get_nested
from tenantry.kube.model.selectors import build_name_selector
from tenantry.kube.status.diagnostics import diagnose_pending_deletion, diagnose_unready_object
from tenantry.kube.status.health import StatusSchema, read_health_context
from tenantry.kube.status.pod_logs import read_failure_log

# The time for a controller to report on a custom resource. After it, the object is left as it is.
STATUS_GRACE_SECONDS = 2
# Likewise for a new object whose CRD declares conditions. It is at most half of the timeout.
FIRST_STATUS_SECONDS = 15
POD_COUNT_FIELDS = ("replicas", "active", "currentNumberScheduled", "numberMisscheduled")

WaitCondition = Callable[[Change, Object | None], Readiness]


class WaitResult(NamedTuple):
    errors: list[ObjectError]
    unverified_refs: list[ObjectRef]


async def wait_until_ready(
    client: Client,
    owner: str,
    changes: Collection[Change],
    progress: ProgressCallback,
    *,
    is_recheck: bool = False,
) -> WaitResult:
    """Watch the `changes` of inventory `owner`. The result has an error for each that fails or times out.

    With `is_recheck` the objects have been awaited before, so those without a status cost no time.
    """
    context = await read_health_context(client, {change.api for change in changes})

    def get_grace_seconds(change: Change, state: Readiness) -> float:
        is_new = change.action in (Action.CREATE, Action.REPLACE)
        expects_status = (
            context.status_schemas.get(change.api) is StatusSchema.CONDITIONS and state == UNVERIFIED
        )
        seconds = FIRST_STATUS_SECONDS if is_new and expects_status else STATUS_GRACE_SECONDS
        return 0 if is_recheck else min(seconds, change.timeout / 2)

    selector = ownership.build_owner_selector([owner])
    waiter = _Waiter(
        client, changes, context.compute_change_health, selector, progress, "ready", get_grace_seconds
    )
    errors = []

    async def add_error(ref: ObjectRef) -> None:
        state, live = waiter.states[ref], waiter.live_objects.get(ref)
        detail = state.detail + (await diagnose_unready_object(client, ref, live) if live else "")
        log = await read_failure_log(client, ref, live) if live else ""
        if state.status is ReadinessStatus.FAILED:
            message = f"{ref} failed: {detail}. Fix the cause, then rerun pulumi up."
            errors.append(ObjectError(client.cluster, ref, Cause.FAILED, message + log))
        else:
            summary = f"is not ready after {waiter.changes[ref].timeout:g} s"
            message = f"{ref} {summary}: {detail}. Fix the cause or raise the timeout, then rerun pulumi up."
            errors.append(ObjectError(client.cluster, ref, Cause.NOT_READY, message + log))

    await run_for_each(await waiter.run(), add_error)
    return WaitResult(
        sorted(errors, key=str), sorted(ref for ref, state in waiter.states.items() if state == UNVERIFIED)
    )


async def wait_until_observed(
    client: Client, changes: Collection[Change], progress: ProgressCallback
) -> list[ObjectRef]:
    """Return the workloads of `changes` whose controller has not observed them when their timeout expires."""

    def check_observed(_change: Change, live: Object | None) -> Readiness:
        if live and (get_nested(live, "status", "observedGeneration") or 0) < live["metadata"]["generation"]:
            return report_unobserved_generation(live)
        return READY

    return await _Waiter(client, changes, check_observed, "", progress, "observed").run()


async def wait_until_deleted(
    client: Client, changes: Collection[Change], progress: ProgressCallback
) -> list[ObjectError]:
    """Return an error for each object of `changes` that still exists when its timeout expires."""

    def check_deleted(change: Change, live: Object | None) -> Readiness:
        if live is None or live["metadata"]["uid"] != change.uid:
            return READY
        return Readiness(ReadinessStatus.IN_PROGRESS, diagnose_pending_deletion(change.ref, live))

    waiter = _Waiter(client, changes, check_deleted, "", progress, "deleted")
    return [
        ObjectError(
            client.cluster,
            ref,
            Cause.NOT_DELETED,
            f"{ref} is not deleted after {waiter.changes[ref].timeout:g} s: {waiter.states[ref].detail}. "
            "Check the controller that finalizes it, then rerun the command.",
        )
        for ref in await waiter.run()
    ]


async def wait_until_drained(
    client: Client, changes: Collection[Change], progress: ProgressCallback
) -> list[ObjectError]:
    """Return an error for each workload of `changes` that still has active pods when its timeout expires."""

    def check_drained(change: Change, live: Object | None) -> Readiness:
        if live is None or live["metadata"]["uid"] != change.uid:
            return READY
        status, generation = live.get("status") or {}, live["metadata"].get("generation", 0)
        is_observed = status.get("observedGeneration", generation) >= generation
        if is_observed and not any(status.get(key) for key in POD_COUNT_FIELDS):
            return READY
        return Readiness(ReadinessStatus.IN_PROGRESS, "it still has pods")

    waiter = _Waiter(client, changes, check_drained, "", progress, "drained")
    return [
        ObjectError(
            client.cluster,
            ref,
            Cause.NOT_DRAINED,
            f"{ref} still has pods {waiter.changes[ref].timeout:g} s after it was scaled to zero. "
            "Check its controller, then rerun the command.",
        )
        for ref in await waiter.run()
    ]


class _Waiter:
    def __init__(
        self,
        client: Client,
        changes: Iterable[Change],
        condition: WaitCondition,
        label_selector: str,
        progress: ProgressCallback,
        condition_name: str,
        get_grace_seconds: Callable[[Change, Readiness], float] = lambda _change, _state: 0,
    ) -> None:
        self.get_grace_seconds, self.start_time = get_grace_seconds, time.monotonic()
        self.client, self.label_selector, self.progress = client, label_selector, progress
        self.condition, self.condition_name = condition, condition_name
        self.changes = {change.ref: change for change in changes}
        # Finding the first item of a plain dict is slow after many leading items were deleted.
        self.states = OrderedDict.fromkeys(
            self.changes, Readiness(ReadinessStatus.IN_PROGRESS, "its state could not be read")
        )
        self.live_objects: dict[ObjectRef, Object] = {}

    async def run(self) -> list[ObjectRef]:
        """Return the objects that did not meet the condition. The first failed object ends all watches."""
        groups: defaultdict[tuple[ApiResource, float], set[ObjectRef]] = defaultdict(set)
        for ref, change in self.changes.items():
            groups[change.api, change.timeout].add(ref)
        try:
            await gather_or_cancel(
                self._watch_kind(api, timeout, refs) for (api, timeout), refs in groups.items()
            )
        except _ObjectFailedError:
            return sorted(ref for ref, state in self.states.items() if state.status is ReadinessStatus.FAILED)
        return sorted(ref for ref, state in self.states.items() if state.is_unhealthy)

    async def _watch_kind(self, api: ApiResource, timeout: float, refs: set[ObjectRef]) -> None:
        refs_by_namespace: defaultdict[str, set[ObjectRef]] = defaultdict(set)
        for ref in refs:
            refs_by_namespace[ref.namespace].add(ref)

        async def watch_namespace(namespace: str) -> None:
            await self._watch_objects(
                api, namespace, refs_by_namespace[namespace] if namespace else set(refs)
            )

        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await run_in_namespaces(api, refs_by_namespace, watch_namespace)

    async def _watch_objects(self, api: ApiResource, namespace: str, pending_refs: set[ObjectRef]) -> None:
        query = {"labelSelector": self.label_selector} if self.label_selector else {}
        if len(pending_refs) == 1:
            query["fieldSelector"] = build_name_selector(min(pending_refs).name)
        grace_deadlines: dict[ObjectRef, float] = {}  # of the pending objects that are not unhealthy
        try:
            async with aclosing(list_and_watch(self.client, api, namespace, query)) as events:
                while pending_refs:
                    is_in_grace = len(grace_deadlines) == len(pending_refs)
                    timeout = max(grace_deadlines.values()) - time.monotonic() if is_in_grace else None
                    event_type, body = await asyncio.wait_for(anext(events), timeout)
                    if event_type == LISTED:
                        listed = {api.get_ref(item): item for item in body["items"]}
                        updates = {ref: listed.get(ref) for ref in pending_refs}
                    else:
                        updates = {api.get_ref(body): None if event_type == "DELETED" else body}
                    self._update_states(updates, pending_refs, grace_deadlines)
        except TimeoutError:
            return  # no pending object reported a status within the grace period
        except ApiError as error:
            if error.code != 404:
                raise
            # The kind is no longer served, so none of its objects exist.
            self._update_states(dict.fromkeys(pending_refs), pending_refs, grace_deadlines)

    def _update_states(
        self,
        updates: dict[ObjectRef, Object | None],
        pending_refs: set[ObjectRef],
        grace_deadlines: dict[ObjectRef, float],
    ) -> None:
        has_failed = False
        for ref, live in updates.items():
            if ref not in pending_refs:
                continue
            state = self.states[ref] = self.condition(self.changes[ref], live)
            grace_deadlines.pop(ref, None)
            if state in (UNCONFIRMED, UNVERIFIED):
                grace_deadlines[ref] = self.start_time + self.get_grace_seconds(self.changes[ref], state)
            has_failed |= state.status is ReadinessStatus.FAILED
            if state.status is ReadinessStatus.READY:
                pending_refs.remove(ref)
                del self.states[ref]
            elif live:
                self.live_objects[ref] = live
        if has_failed:
            raise _ObjectFailedError
        if ref_and_state := next(iter(self.states.items()), None):
            ref, state = ref_and_state
            summary = (
                f"{len(self.changes) - len(self.states):,} of {len(self.changes):,} {self.condition_name}"
            )
            detail = f": {state.detail}" if state.detail else ""
            self.progress(f"{summary}; waiting for {ref}{detail}")


class _ObjectFailedError(Exception):
    """Cancels all watches of a `_Waiter` when one object fails."""

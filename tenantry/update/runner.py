"""Runs the jobs of an update, and computes the results to store."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from tenantry.edge.grants import unpack_grants, wait_until_grants_effective
from tenantry.errors import TenantryError, format_errors
from tenantry.graph.scheduler import DependencyFailedError, JobFunction, run_jobs
from tenantry.kube.client.http import Client
from tenantry.kube.deletion.cascade import get_collected_uids
from tenantry.kube.diff.formatting import format_names, format_unverified
from tenantry.kube.engine.apply_workspaces import apply_payload
from tenantry.kube.engine.last_applied import filter_declared_entries
from tenantry.kube.engine.payload import ApplyPayload
from tenantry.kube.model.change import Action, Change, ProgressCallback
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.phases import EnterPhase, Phase, Schedule
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.rollout.cluster_runner import ClusterRunner
from tenantry.rollout.revisions import RevisionHistory
from tenantry.rollout.runner import RolloutRunner
from tenantry.rollout.uninstall import run_delete_hooks
from tenantry.state.encoding import decode_as, decode_value, encode_value
from tenantry.state.parser import StoredComponent
from tenantry.state.records import AppResult, Results, SetResult, format_node_key
from tenantry.update.payload import AppPayload, Failure, SetJobPayload, UpdatePayload


@dataclass
class UpdateRunner:
    payload: UpdatePayload
    components: Mapping[str, StoredComponent]  # by owner, with the nodes that this update declares
    connect: Callable[[StoredComponent], Awaitable[Client]]
    progress: ProgressCallback
    log_info: Callable[[str], None]
    # Called with a job's cluster, its payload, and the changes by which it has orphaned an object.
    report_orphans: Callable[[str, ApplyPayload, list[Change]], None]
    errors: dict[str, TenantryError] = field(default_factory=dict)  # by job, once `run` has returned
    _last_applied: defaultdict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    _set_results: dict[str, SetResult] = field(default_factory=dict)
    _failures: list[Failure] = field(default_factory=list)
    _retiring_jobs: set[str] = field(default_factory=set)  # those whose writes are ready
    _unit_by_job: dict[str, str] = field(default_factory=dict)

    async def run(self, previous: Results) -> tuple[Results, list[Failure]]:
        """Run all jobs. Return `previous` with the results of those that succeeded, and the failures."""
        rollouts = {
            app: self._create_rollout(app, item) for app, item in self.payload.apps.items() if item.rollout
        }
        functions: dict[str, JobFunction] = {
            name: partial(self._run_set_job, name, job) for name, job in self.payload.set_jobs.items()
        }
        self._unit_by_job |= {name: job.unit for name, job in self.payload.set_jobs.items()}
        for app, rollout in rollouts.items():
            rollout_functions = rollout.list_functions()
            functions |= rollout_functions
            self._unit_by_job |= dict.fromkeys(rollout_functions, self.payload.apps[app].unit)
        errors = self.errors = await run_jobs(functions, self.payload.constraints)

        failed_owners = self._record_set_failures(errors)
        apps = dict(previous.apps)
        for app, item in self.payload.apps.items():
            if app in rollouts and (message := rollouts[app].format_failure(errors)):
                self._failures.append(
                    Failure(message, [format_node_key(owner, item.unit) for owner in item.owners.values()])
                )
            else:
                history = decode_as(item.history, RevisionHistory).fill_timestamps(
                    f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
                )
                apps[app] = AppResult(encode_value(history), secrets.token_hex(8))
        sets = previous.sets | {
            owner: self._build_set_result(owner, owner in failed_owners) for owner in self._last_applied
        }
        deleted_owners = [
            *previous.deleted_owners,
            *(owner for owner in self.payload.removed_owners if owner not in failed_owners),
        ]
        return Results(sets, apps, deleted_owners), self._failures

    def _create_rollout(self, app: str, item: AppPayload) -> RolloutRunner:
        assert item.rollout
        runners: dict[str, asyncio.Future[ClusterRunner]] = {}
        retire_timeout = item.rollout.retire_timeout

        async def open_runner(cluster: str) -> ClusterRunner:
            component = self.components[item.owners[cluster]]
            client = await self.connect(component)
            return ClusterRunner(
                client, component.entry.to_record({}), retire_timeout, self._deleted_uids[cluster]
            )

        def get_runner(cluster: str) -> Awaitable[ClusterRunner]:
            if cluster not in runners:
                runners[cluster] = asyncio.ensure_future(open_runner(cluster))
            return runners[cluster]

        return RolloutRunner(
            app, item.rollout, get_runner, self.progress, self.log_info, lambda job: self._unit_by_job[job]
        )

    async def _run_set_job(self, name: str, job: SetJobPayload, enter_phase: EnterPhase) -> None:
        await enter_phase(Phase.PREREQUISITES)
        component = self.components[job.owner]

        async def enter_and_track(phase: Phase) -> None:
            if phase > Phase.READY:
                self._retiring_jobs.add(name)
            await enter_phase(phase)

        client = await self.connect(component)
        schedule = Schedule(enter_and_track, self._deleted_uids[component.cluster])

        def report_progress(status: str) -> None:
            self.progress(f"{job.unit} on {component.cluster}: {status}")

        with client.translate_api_errors():
            await run_delete_hooks(
                client, job.owner, job.changes.changes, job.records_with_hooks, report_progress, schedule
            )
            result = await apply_payload(client, component.record, job.changes, report_progress, schedule)
            self._last_applied[job.owner] |= result.last_applied
            set_result = replace(component.result, addresses=encode_value(result.addresses))
            self.log_info(format_unverified(f"{job.unit} on {component.cluster}", result.unverified_refs))
            self.report_orphans(client.cluster, job.changes, result.orphaned)
            if message := format_errors(
                f"cluster {client.cluster}", (error.message for error in result.errors)
            ):
                self._failures.append(Failure(message, []))
            if job.grants:
                old_grants, new_grants = (
                    unpack_grants(component.result.grants),
                    unpack_grants(job.grants.grants),
                )
                notes = await wait_until_grants_effective(
                    client, old_grants, new_grants, job.grants.timeout, report_progress
                )
                self.log_info("\n".join(notes))
                set_result = replace(set_result, grants=job.grants.grants)
            self._set_results[job.owner] = set_result

    def _record_set_failures(self, errors: Mapping[str, TenantryError]) -> set[str]:
        """Add a failure for each of `errors` that a set's job has raised. Return the owners of those jobs."""
        failed_owners = set()
        clusters_by_cause: defaultdict[tuple[str, str, bool], dict[str, str]] = defaultdict(dict)
        for name, job in self.payload.set_jobs.items():
            if not (error := errors.get(name)):
                continue
            failed_owners.add(job.owner)
            key, cluster = format_node_key(job.owner, job.unit), self.components[job.owner].cluster
            if isinstance(error, DependencyFailedError):
                clusters_by_cause[job.unit, self._unit_by_job[error.failed_job], name in self._retiring_jobs][
                    key
                ] = cluster
            else:
                self._failures.append(
                    Failure(f"{job.unit} on cluster {cluster}: {error.format_for_cluster(cluster)}", [key])
                )
        for (unit, failed_unit, is_retiring), clusters in clusters_by_cause.items():
            outcome = "was not pruned" if is_retiring else "was stopped"
            message = (
                f"{unit} {outcome} on {format_names(sorted(clusters.values()))}, as {failed_unit} failed."
            )
            self._failures.append(
                Failure(message, [], list(clusters)) if is_retiring else Failure(message, list(clusters))
            )
        return failed_owners

    def _build_set_result(self, owner: str, has_failed: bool) -> SetResult:
        """Return the result of `owner`. If it `has_failed`, it keeps the entries of undeclared objects."""
        component = self.components[owner]
        entries = {**component.record.last_applied, **self._last_applied[owner]}
        if not has_failed and not any(node.has_deferred_deletes for node in component.nodes):
            objects = (body for node in component.nodes for body in node.get_objects())
            workspace_documents = (
                decode_value(node.workspace_objects) for node in component.nodes if node.workspace_objects
            )
            entries = filter_declared_entries(entries, objects, next(workspace_documents, {}))
        return replace(self._set_results.get(owner, component.result), last_applied=encode_value(entries))

    @cached_property
    def _deleted_uids(self) -> defaultdict[str, dict[ObjectRef, str]]:
        """The UIDs that the update deletes, by cluster, except those of Namespaces and CRDs."""
        uids_by_cluster: defaultdict[str, dict[ObjectRef, str]] = defaultdict(dict)
        for cluster, change in self._list_changes():
            if change.action is Action.RETIRE and get_stage(change.ref.group_kind) is not Stage.PREREQUISITES:
                uids_by_cluster[cluster][change.ref] = change.uid
                uids_by_cluster[cluster] |= get_collected_uids([change])
        return uids_by_cluster

    def _list_changes(self) -> Iterator[tuple[str, Change]]:
        for job in self.payload.set_jobs.values():
            cluster = self.components[job.owner].cluster
            yield from ((cluster, change) for change in job.changes.changes)
        for item in self.payload.apps.values():
            for cluster, prune_plan in item.rollout.prune_plans.items() if item.rollout else ():
                yield from ((cluster, change) for change in prune_plan.changes)

"""The functions of a rollout's jobs. `jobs.py` has their order."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from textwrap import indent

from tenantry.errors import MAX_REPORTED_ERRORS, TenantryError
from tenantry.graph.scheduler import DependencyFailedError, JobFunction
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.diff.formatting import format_names, format_orphaned, format_unverified
from tenantry.kube.model.change import ProgressCallback
from tenantry.kube.model.phases import EnterPhase, Phase, Schedule
from tenantry.rollout import jobs
from tenantry.rollout.cluster_runner import ClusterRunner
from tenantry.rollout.payload import OnFailure, RolloutPayload, TargetStep
from tenantry.rollout.release_record import ReleaseEvent


@dataclass
class RolloutRunner:
    app: str
    payload: RolloutPayload
    get_cluster_runner: Callable[[str], Awaitable[ClusterRunner]]  # by cluster
    progress: ProgressCallback
    log_info: Callable[[str], None]
    get_unit: Callable[[str], str]  # of a job
    # All three are keyed by target.
    _started_steps: dict[str, TargetStep] = field(default_factory=dict)
    _errors: dict[str, TenantryError] = field(default_factory=dict)
    _failed_dependencies: dict[str, str] = field(default_factory=dict)  # the job that kept it from starting
    _unverified_targets: set[str] = field(default_factory=set)
    _is_halted: bool = False

    def list_functions(self) -> dict[str, JobFunction]:
        """Return the function of each job, by its name."""
        functions: dict[str, JobFunction] = {jobs.format_end_job(self.app): self._end_rollout}
        for number, batch in enumerate(self.payload.batches, 1):
            functions[jobs.format_gate_job(self.app, number)] = partial(self._end_batch, number)
            for step in batch:
                functions[jobs.format_target_job(self.app, step)] = partial(self._apply_step, step, number)
        for cluster in self.payload.prune_plans:
            functions[jobs.format_prune_job(self.app, cluster)] = partial(self._prune_cluster, cluster)
        return functions

    def format_failure(self, errors_by_job: Mapping[str, TenantryError]) -> str:
        """Return the report of the rollout's jobs in `errors_by_job`, or "" if all have succeeded."""
        if error := errors_by_job.get(jobs.format_end_job(self.app)):
            return str(error)
        lines = []
        for cluster in self.payload.prune_plans:
            error = errors_by_job.get(jobs.format_prune_job(self.app, cluster))
            if isinstance(error, DependencyFailedError):
                failed_unit = self.get_unit(error.failed_job)
                lines.append(f"app {self.app} was not pruned on {cluster}, as {failed_unit} failed.")
            elif error:
                lines.append(f"app {self.app}: {error}")
        return "\n".join(lines)

    async def _apply_step(self, step: TargetStep, batch_number: int, enter_phase: EnterPhase) -> None:
        async def enter_and_track(phase: Phase) -> None:
            await enter_phase(phase)
            if phase >= Phase.START:
                self._started_steps[step.target] = step

        heading = f"{self._format_heading(batch_number)}: {step.target}"
        try:
            await enter_phase(Phase.PREREQUISITES)
            cluster_runner = await self.get_cluster_runner(step.cluster)
            unverified_refs = await cluster_runner.apply_step(
                step, lambda status: self.progress(f"{heading}: {status}"), Schedule(enter_and_track)
            )
            self._unverified_targets |= {step.target} if unverified_refs else set()
            self.log_info(format_unverified(f"app {self.app}: {step.target}", unverified_refs))
        except DependencyFailedError as error:
            if step.target in self._started_steps:
                self._errors[step.target] = TenantryError(
                    f"its dependency {self.get_unit(error.failed_job)} failed."
                )
            else:
                self._failed_dependencies[step.target] = error.failed_job
            raise
        except TenantryError as error:
            self._started_steps[step.target], self._errors[step.target] = step, error
            raise

    async def _end_batch(self, number: int, enter_phase: EnterPhase) -> None:
        await enter_phase(Phase.START)
        batches = self.payload.batches
        self._halt_if_over_tolerance()
        healthy_steps = self._filter_healthy(
            s for s in batches[number - 1] if s.target in self._started_steps
        )
        if len(batches) > 1 and healthy_steps:
            self.log_info(f"{self._format_heading(number)} is healthy: {_format_targets(healthy_steps)}")
        if number == len(batches):
            return
        if self.payload.interval:
            self.progress(f"{self._format_heading(number + 1)} starts after {self.payload.interval:g} s")
            await asyncio.sleep(self.payload.interval)
        steps_by_cluster: defaultdict[str, list[TargetStep]] = defaultdict(list)
        for step in (step for batch in batches[:number] for step in batch):
            if step.target in self._started_steps and step.target not in self._errors:
                steps_by_cluster[step.cluster].append(step)
        await gather_or_cancel(starmap(self._recheck_cluster, steps_by_cluster.items()))
        self._halt_if_over_tolerance()

    async def _recheck_cluster(self, cluster: str, steps: list[TargetStep]) -> None:
        """Record an error for each of the applied `steps` on `cluster` that is no longer healthy."""
        try:
            cluster_runner = await self.get_cluster_runner(cluster)
            errors = await cluster_runner.recheck_steps(
                steps, lambda status: self.progress(f"app {self.app}: checking {cluster} again: {status}")
            )
        except TenantryError as error:
            errors = dict.fromkeys((step.target for step in steps), error)
        self._errors |= errors

    def _halt_if_over_tolerance(self) -> None:
        self._is_halted |= len(self._errors) + len(self._failed_dependencies) > self.payload.tolerance
        if self._is_halted:
            raise TenantryError("the rollout has halted")

    def _filter_healthy(self, steps: Iterable[TargetStep]) -> list[TargetStep]:
        return [
            step
            for step in steps
            if step.target not in self._errors and step.target not in self._unverified_targets
        ]

    async def _end_rollout(self, enter_phase: EnterPhase) -> None:
        await enter_phase(Phase.START)
        if self._errors or self._failed_dependencies:
            self.log_info(f"app {self.app} has failed" if self._errors else "")
            lines = [*self._format_errors(), *self._format_unstarted()]
            raise TenantryError("\n".join(lines + (await self._handle_failure() if self._errors else [])))

    async def _prune_cluster(self, cluster: str, enter_phase: EnterPhase) -> None:
        await enter_phase(Phase.START)
        cluster_runner = await self.get_cluster_runner(cluster)
        schedule = Schedule(enter_phase, cluster_runner.deleted_uids)
        orphaned = await cluster_runner.prune_releases(
            self.payload.prune_plans[cluster], self.progress, schedule
        )
        self.log_info(format_orphaned(cluster, orphaned))

    def _format_heading(self, batch_number: int) -> str:
        return f"app {self.app}: batch {batch_number} of {len(self.payload.batches)}"

    def _format_unstarted(self) -> list[str]:
        own_unit = self.get_unit(jobs.format_end_job(self.app))
        steps_by_unit: defaultdict[str, list[TargetStep]] = defaultdict(list)
        for step in (step for batch in self.payload.batches for step in batch):
            if failed_job := self._failed_dependencies.get(step.target):
                steps_by_unit[self.get_unit(failed_job)].append(step)
        halted_steps = steps_by_unit.pop(own_unit, [])
        lines = [
            f"app {self.app} was not started on {_format_targets(steps)}, as its dependency {unit} failed."
            for unit, steps in steps_by_unit.items()
        ]
        return lines + (
            [f"The rollout has halted. Not started: {_format_targets(halted_steps)}."] if halted_steps else []
        )

    def _format_errors(self) -> list[str]:
        lines = []
        for target, error in sorted(self._errors.items()):
            message = error.format_for_cluster(self._started_steps[target].cluster)
            lines.append(f"app {self.app}: target {target} failed: {_indent_continuation(message)}")
        overflow = (
            [f"and {len(lines) - MAX_REPORTED_ERRORS:,} more"] if len(lines) > MAX_REPORTED_ERRORS else []
        )
        return lines[:MAX_REPORTED_ERRORS] + overflow

    async def _handle_failure(self) -> list[str]:
        if self.payload.on_failure is OnFailure.ROLLBACK:
            return await self._roll_back()
        healthy_steps = self._filter_healthy((*self.payload.completed_steps, *self._list_started_steps()))
        lines = [f"Healthy on the new revision: {_format_targets(healthy_steps)}."] if healthy_steps else []
        return [*lines, "Rerun pulumi up to resume, or restore the previous spec to revert."]

    def _list_started_steps(self) -> list[TargetStep]:
        return [
            step for batch in self.payload.batches for step in batch if step.target in self._started_steps
        ]

    async def _roll_back(self) -> list[str]:
        """Roll back every changed target, including those of earlier attempts. Return the report lines."""
        unstarted_steps = (
            step for batch in self.payload.batches for step in batch if step.target not in self._started_steps
        )
        changed_steps = [
            *self.payload.completed_steps,
            *self._list_started_steps(),
            *(step for step in unstarted_steps if step.is_resumed),
        ]
        changed_steps = [
            step for step in changed_steps if step.is_resumed or step.event is not ReleaseEvent.RECONCILE
        ]
        steps = [step for step in changed_steps if step.is_new or step.record.previous]
        errors: dict[str, TenantryError] = {}

        async def roll_back_cluster(cluster: str) -> None:
            cluster_steps = [step for step in steps if step.cluster == cluster]
            try:
                cluster_runner = await self.get_cluster_runner(cluster)
                errors.update(
                    await cluster_runner.roll_back(
                        cluster_steps, lambda s: self.progress(f"app {self.app}: rolling back {cluster}: {s}")
                    )
                )
                self.log_info(format_orphaned(cluster, cluster_runner.orphaned))
            except TenantryError as error:
                errors.update(dict.fromkeys((step.target for step in cluster_steps), error))

        await gather_or_cancel(map(roll_back_cluster, {step.cluster for step in steps}))
        steps_by_outcome = {
            "Rolled back": [s for s in steps if not s.is_new and s.target not in errors],
            "Uninstalled": [s for s in steps if s.is_new and s.target not in errors],
            "Not rolled back, as there is no previous render": [
                s for s in changed_steps if not (s.is_new or s.record.previous)
            ],
        }
        return [
            *(
                f"{outcome}: {_format_targets(outcome_steps)}."
                for outcome, outcome_steps in steps_by_outcome.items()
                if outcome_steps
            ),
            *(
                f"{target} could not be rolled back: {_indent_continuation(str(error))}"
                for target, error in sorted(errors.items())
            ),
        ]


def _format_targets(steps: Iterable[TargetStep]) -> str:
    return format_names([step.target for step in steps])


def _indent_continuation(message: str) -> str:
    return indent(message, "  ").lstrip()

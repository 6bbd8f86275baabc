"""Runs jobs concurrently. A job passes through the phases in order, and waits before each for other jobs."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple

from tenantry.errors import TenantryError
from tenantry.kube.model.phases import EnterPhase, Phase

JobFunction = Callable[[EnterPhase], Awaitable[None]]


class Step(NamedTuple):
    """One phase of one job. A job without a function is a join: it only passes on the end of other steps."""

    job: str
    phase: Phase


class Constraint(NamedTuple):
    """`step` starts once `dependency` has ended. If that has failed and `is_required`, it never starts."""

    step: Step
    dependency: Step
    is_required: bool = True


class DependencyFailedError(TenantryError):
    """A step did not start, because `failed_job` is among its direct or indirect dependencies."""

    def __init__(self, failed_job: str) -> None:
        super().__init__("it was stopped, as one of its dependencies failed")
        self.failed_job = failed_job


async def run_jobs(
    functions: Mapping[str, JobFunction], constraints: Iterable[Constraint]
) -> dict[str, TenantryError]:
    """Run `functions` under the acyclic `constraints`, and return the error of each job that has failed.

    A function awaits its argument to enter a phase, which ends all its earlier phases. That call raises
    DependencyFailedError if a required dependency has failed.
    """
    constraints_by_step: defaultdict[Step, list[Constraint]] = defaultdict(list)
    failed_job_by_step: dict[Step, asyncio.Future[str | None]] = {}  # only steps that others depend on
    for constraint in constraints:
        constraints_by_step[constraint.step].append(constraint)
        failed_job_by_step.setdefault(constraint.dependency, asyncio.Future())
    errors: dict[str, TenantryError] = {}

    def end_steps(job: str, phases: Iterable[Phase], failed_job: str | None = None) -> None:
        for phase in phases:
            if (future := failed_job_by_step.get(Step(job, phase))) and not future.done():
                future.set_result(failed_job)

    async def run_job(job: str) -> None:
        current_index = -1

        async def enter_phase(phase: Phase) -> None:
            nonlocal current_index
            while current_index < phase:
                end_steps(job, [Phase(current_index)] if current_index >= 0 else [])
                for constraint in constraints_by_step.get(Step(job, Phase(current_index + 1)), ()):
                    failed_job = await asyncio.shield(failed_job_by_step[constraint.dependency])
                    if failed_job and constraint.is_required:
                        raise DependencyFailedError(failed_job)
                current_index += 1

        try:
            if job in functions:
                await functions[job](enter_phase)
        except TenantryError as error:
            errors[job] = error
            end_steps(job, Phase, error.failed_job if isinstance(error, DependencyFailedError) else job)
            return
        try:  # the remaining steps have no work, so a failed dependency does not fail this job
            await enter_phase(max(Phase))
            end_steps(job, Phase)
        except DependencyFailedError as error:
            end_steps(job, Phase, error.failed_job)

    jobs = dict.fromkeys([*functions, *(step.job for step in failed_job_by_step)])
    async with asyncio.TaskGroup() as task_group:
        for job in jobs:
            task_group.create_task(run_job(job))
    return errors

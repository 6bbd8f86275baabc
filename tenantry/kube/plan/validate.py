"""Validates the steps of a plan with server-side dry runs."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from tenantry.errors import Cause, ClusterUnreachableError, ObjectError, TenantryError
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.client.workspaces import get_unready_reason
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, WaitMode
from tenantry.kube.model.objects import STATEFUL_SET, WORKSPACE, Object, ObjectRef, get_nested
from tenantry.kube.model.operations import Await, Create
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.plan.change_planner import ChangePlanner
from tenantry.kube.plan.classify import Classification, classify_change
from tenantry.kube.plan.dry_run import DryRunner, build_change
from tenantry.kube.plan.resolve import DesiredObject

StepT = TypeVar("StepT", DesiredObject, Change)
MAX_UNSAMPLED_STEP_COUNT = 200


async def dry_run_plan(
    dry_runner: DryRunner, classification: Classification, deletes: list[Change], preview: bool
) -> tuple[list[Change], dict[ObjectRef, ObjectError]]:
    """Dry-run the objects of `classification` and the `deletes` with `dry_runner`.

    Return the changes to desired objects, and the rejections. Unless `preview`, large batches are sampled.
    """
    context, changes, errors_by_ref = dry_runner.context, list[Change](), dict[ObjectRef, ObjectError]()

    async def dry_run_steps(steps: Iterable[StepT], dry_run: Callable[[StepT], Awaitable[None]]) -> None:
        async def try_dry_run(step: StepT) -> None:
            try:
                await dry_run(step)
            except ClusterUnreachableError:
                raise
            except ObjectError as error:
                errors_by_ref[step.ref] = error
            except TenantryError as error:
                errors_by_ref[step.ref] = ObjectError(
                    dry_runner.client.cluster, step.ref, Cause.REJECTED, str(error)
                )

        await run_for_each(steps, try_dry_run)

    async def plan_update(desired: DesiredObject) -> None:
        if change := classify_change(
            context, desired, await ChangePlanner(dry_runner, desired).plan_change()
        ):
            changes.append(change)
        else:
            classification.in_sync.append(desired)

    if any(get_stage(change.ref.group_kind) is Stage.API_EXTENSIONS for change in deletes):
        deletes = []  # the webhook or policy that would reject these deletes may be deleted first
    await dry_run_steps(classification.needs_dry_run.values(), plan_update)
    await dry_run_steps(_sample_steps([*classification.missing.values()], preview), dry_runner.check_create)
    transient_objects = (
        desired
        for desired in context.transient_objects.values()
        if desired.ref.group_kind not in context.resolver.crds
    )
    await dry_run_steps(
        _sample_steps([*transient_objects], preview), dry_runner.check_in_substitute_namespace
    )
    await dry_run_steps(
        [*context.pre_apply_changes, *_sample_steps(deletes, preview)], dry_runner.check_patch_or_delete
    )

    for ref, desired in classification.missing.items():
        reason = "after the terminating object is deleted" if ref in context.live else ""
        changes.append(
            build_change(
                Create(desired.create_body, desired.digest), desired, context.live.get(ref), reason=reason
            )
        )
    for desired in classification.in_sync:
        live = context.live[desired.ref]
        if context.get_last_applied(desired.ref)[:2] != (live["metadata"]["uid"], desired.digest):
            changes.append(_build_await(desired, live, "applied by a run that did not finish"))
        elif desired.ref.group_kind == WORKSPACE and (reason := get_unready_reason(live)):
            changes.append(_build_await(desired, live, reason))
    return [_announce_stuck_pods(change, context.live.get(change.ref)) for change in changes], errors_by_ref


def _announce_stuck_pods(change: Change, live: Object | None) -> Change:
    """Return `change` with a reason, if it rolls out `live`, a StatefulSet that may have a stuck pod."""
    is_rollout = (
        change.ref.group_kind == STATEFUL_SET
        and change.action is Action.CHANGE
        and change.wait is not WaitMode.NONE
    )
    if not is_rollout or (get_nested(live, "status", "readyReplicas") or 0) >= (
        get_nested(live, "status", "replicas") or 0
    ):
        return change
    return replace(
        change,
        reason="; ".join(filter(None, [change.reason, "deletes any pod that is stuck on an old revision"])),
    )


def _build_await(desired: DesiredObject, live: Object, reason: str) -> Change:
    applied_body = desired.body if ownership.get_removal_annotations(desired.body) else None
    return build_change(Await(desired.digest, applied_body), desired, live, reason=reason)


def _sample_steps(steps: list[StepT], preview: bool) -> list[StepT]:
    """Return all `steps` in a `preview` or a small batch, and otherwise one step per API resource.

    A dry run of every create and delete would double the duration of a large update.
    """
    if preview or len(steps) <= MAX_UNSAMPLED_STEP_COUNT:
        return steps
    return list({step.api: step for step in steps}.values())

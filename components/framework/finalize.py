"""Finalizes an update: stores its nodes and input snapshot, then fails the update if a job has failed."""

from collections.abc import Sequence

import pulumi

from components.faults import exit_program
from components.framework.output import log_error, log_warning
from components.framework.run_context import RunContext
from components.framework.stack_update import StackUpdate
from components.framework.state import PreviousState
from components.framework.update_plan import is_plan_preview, unconstrain_outputs
from components.pulumi_internals import store_outputs
from providers.runtime.inputs import as_secret_input
from providers.scheduler import Scheduler
from tenantry.errors import format_cluster_errors
from tenantry.pulumi_command import is_update_command
from tenantry.state.encoding import decode_as, encode_value
from tenantry.state.parser import DEPLOYED_TYPE
from tenantry.state.properties import encode_properties
from tenantry.state.schema import DeployedProperties
from tenantry.update.payload import Failure


class Deployed(pulumi.ComponentResource):
    """Stores what the last finished update deployed, as component outputs.

    Pulumi reports no diff for a component's outputs, and keeps the previous ones if none are registered.
    """

    def __init__(self, name: str, run_context: RunContext, opts: pulumi.ResourceOptions) -> None:
        super().__init__(DEPLOYED_TYPE, name, None, opts)
        self._run_context = run_context

    async def finalize_update(self, update: StackUpdate, scheduler: Scheduler, state: PreviousState) -> None:
        """Await `scheduler`, and store the outcome of `update` to the previous `state`.

        Log the plan's errors and the failures, then exit on any. The former only warn in the preview of `up`.
        """
        is_preview, plan_errors = pulumi.runtime.is_dry_run(), format_plan_errors(update)
        # If its preview failed, one tenant's error would stop `pulumi up` from updating the other tenants.
        should_only_warn = is_preview and bool(plan_errors) and is_update_command()
        for message in plan_errors:
            (log_warning if should_only_warn else log_error)(message)
        await scheduler.urn.future()
        has_run = update.payload and not is_preview
        failures = decode_as(await scheduler.failures.future() or "", list[Failure]) if has_run else []
        for failure in failures:
            log_error(failure.message)
        if is_preview and not is_plan_preview():
            self.register_outputs({})
        elif not self._run_context.is_targeted_run:
            outputs = self._build_outputs(update, failures, state)
            await store_outputs(self, unconstrain_outputs(encode_properties(outputs)))
        if failures or (plan_errors and not should_only_warn):
            exit_program()

    def _build_outputs(
        self, update: StackUpdate, failures: Sequence[Failure], state: PreviousState
    ) -> DeployedProperties:
        run_context, previous = self._run_context, state.stack.deployed
        nodes = update.list_final_nodes(failures, is_reconcile_run=run_context.is_reconcile_run)
        snapshot_ids = {node.snapshot_id for node in nodes}
        snapshots = state.stack.get_snapshots() if snapshot_ids - {update.snapshot_id} else {}
        snapshots[update.snapshot_id] = run_context.inputs.to_encoded()
        # The digest covers the secrets, so in plaintext it would confirm a guess of one.
        return DeployedProperties(
            digest=as_secret_input(
                previous.digest if run_context.is_reconcile_run else run_context.inputs.compute_digest()
            ),
            nodes=as_secret_input(encode_value(nodes)),
            snapshots=as_secret_input(
                encode_value({key: snapshots[key] for key in snapshot_ids & snapshots.keys()})
            ),
            selection=previous.selection if run_context.is_reconcile_run else str(run_context.selection),
            suspended_units=previous.suspended_units
            if run_context.is_reconcile_run
            else update.suspended_units,
        )


def format_plan_errors(update: StackUpdate) -> list[str]:
    """Return the errors that the plan of `update` has isolated in tenants' Namespaces."""
    messages = (format_cluster_errors(item.cluster, item.plan.errors) for item in update.plan.selected_plans)
    return [message for message in messages if message]

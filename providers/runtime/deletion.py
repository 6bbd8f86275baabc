"""The steps of `pulumi destroy`, which does not run the Pulumi program."""

import os
from collections.abc import Mapping
from contextlib import suppress

from providers.runtime.connection import ClusterForgottenError, open_client, open_client_pool
from providers.runtime.request import ProviderRequest
from providers.runtime.run_state import RunState
from tenantry.errors import TenantryError
from tenantry.graph.selection import SELECTION_HINT, Selection
from tenantry.kube.client.credentials import Connection
from tenantry.pulumi_command import TARGET_OPTIONS, get_option_values
from tenantry.state.parser import StoredComponent, join_components
from tenantry.state.records import InventoryDocument, Results, SetResult


def should_delete_objects(run_state: RunState) -> bool:
    """Return whether the delete of a resource removes the stack, as opposed to a replacement or a migration.

    Raise TenantryError if the user has limited the run, as it would delete the objects of every unit.
    """
    if run_state.is_stack_declared:
        return False
    selection = Selection.from_environment(os.environ)
    if selection.is_partial or get_option_values(*TARGET_OPTIONS):
        raise TenantryError(
            f"a destroy cannot be limited by {str(selection) or '--target'}: it would delete every unit, so "
            f"none is deleted. Remove the unit from the stack file, and run `pulumi up`. {SELECTION_HINT}"
        )
    return True


async def reclaim_entries(
    connection: Connection, identity: str, results: Mapping[str, SetResult], request: ProviderRequest
) -> None:
    """Restore the ownership metadata of the objects in `results`, by owner, on the cluster `identity`."""
    from tenantry.kube.apply.reclaim import reclaim_recorded_objects

    with suppress(ClusterForgottenError):
        async with open_client(connection, identity, request.run_state) as client:
            for owner, result in results.items():
                await reclaim_recorded_objects(
                    client, owner, result.get_last_applied(), request.report_progress
                )


async def destroy_inventory(inventory: InventoryDocument, request: ProviderRequest) -> None:
    """Retire the objects of `inventory`, except on the clusters that TENANTRY_FORGET declares lost."""
    from tenantry.kube.client.tasks import gather_all_errors
    from tenantry.update.destroy import destroy_components

    components = join_components(
        inventory, (), Results(deleted_owners=list(request.run_state.deleted_owners))
    )
    forgotten_identities: set[str] = set()

    async def connect_or_forget(component: StoredComponent) -> None:
        try:
            await connect(component)
        except ClusterForgottenError as error:
            forgotten_identities.add(component.identity)
            request.log_info(str(error))

    async with open_client_pool(request.run_state) as connect:
        await gather_all_errors(map(connect_or_forget, {item.identity: item for item in components}.values()))
        components = [component for component in components if component.identity not in forgotten_identities]
        await destroy_components(
            components, inventory.edges, connect, request.report_progress, request.log_info
        )

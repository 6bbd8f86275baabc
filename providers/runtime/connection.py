"""Connects a resource to its cluster, and handles TENANTRY_FORGET for a permanently deleted cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from providers.runtime.run_state import RunState
from tenantry.errors import ClusterIdentityError, ClusterUnreachableError, TenantryError
from tenantry.kube.client.credentials import Connection, CredentialCache
from tenantry.state.parser import StoredComponent

if TYPE_CHECKING:
    from tenantry.kube.client.http import Client

FORGET_VARIABLE = "TENANTRY_FORGET"


class ClusterForgottenError(TenantryError):
    """The cluster is unreachable or has another identity, and TENANTRY_FORGET lists it as deleted."""


@asynccontextmanager
async def connect_cluster(
    connection: Connection, identity: str | None, credential_cache: CredentialCache
) -> AsyncIterator[tuple["Client", str]]:
    """Yield a client for `connection` and the cluster's identity, which must equal `identity` if it is set.

    Raise ClusterForgottenError if that check fails for a cluster that TENANTRY_FORGET lists.
    """
    # Imported lazily: the provider process does not need these modules in a run without changes.
    from tenantry.kube.client.discovery import read_cluster_identity
    from tenantry.kube.client.http import Client

    cluster_name, is_connected = connection.cluster, False
    try:
        async with Client(connection, credential_cache) as client:
            live_identity, is_connected = await read_cluster_identity(client, identity), True
            yield client, live_identity
    except (ClusterUnreachableError, ClusterIdentityError) as error:
        if is_connected or not identity:
            raise
        if cluster_name in os.environ.get(FORGET_VARIABLE, "").replace(",", " ").split():
            raise ClusterForgottenError(
                f"forgotten because {FORGET_VARIABLE} lists it. No objects are deleted from it.",
                cluster=cluster_name,
            ) from None
        hint = "If the cluster is permanently deleted,"
        if isinstance(error, ClusterUnreachableError):
            hint = (
                f"To continue without it, set clusters.{cluster_name}.skip. "
                f"{hint} remove it from the stack file and"
            )
        raise type(error)(
            f"{error.message} {hint} run with {FORGET_VARIABLE}={cluster_name}.", cluster=error.cluster
        ) from None


@asynccontextmanager
async def open_client(connection: Connection, identity: str, run_state: RunState) -> AsyncIterator["Client"]:
    """Yield a client for the cluster `identity` that registers the Secrets it reads with `run_state`."""
    async with connect_cluster(connection, identity, run_state.credential_cache) as (client, _):
        client.on_read = run_state.redactor.add_objects
        with client.translate_api_errors():
            yield client


@asynccontextmanager
async def open_client_pool(
    run_state: RunState,
) -> AsyncIterator[Callable[[StoredComponent], Awaitable["Client"]]]:
    """Yield a function that returns the client for a component's cluster, which it opens on first use."""
    clients: dict[str, asyncio.Future[Client]] = {}

    def get_client(component: StoredComponent) -> Awaitable["Client"]:
        if component.identity not in clients:
            manager = open_client(component.connection, component.identity, run_state)
            clients[component.identity] = asyncio.ensure_future(exit_stack.enter_async_context(manager))
        return clients[component.identity]

    async with AsyncExitStack() as exit_stack:
        yield get_client

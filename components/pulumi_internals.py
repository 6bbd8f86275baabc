"""The program's only use of the parts of Pulumi's SDK and engine that are not a public API.

tests/e2e/test_pulumi_internals.py has their contract tests, except `add_child_dependency` (test_graph.py)
and `read_as_external` (test_stored.py).
"""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import pulumi
from pulumi.dynamic.dynamic import ResourceProvider, serialize_provider
from pulumi.runtime.config import CONFIG
from pulumi.runtime.stack import run_pulumi_func
from pulumi.runtime.sync_await import _sync_await

READ_STATE_TOKEN = "pulumi:pulumi:readStackResourceOutputs"
GET_RESOURCE_TOKEN = "pulumi:pulumi:getResource"
PROVIDER_PROPERTY = "__provider"
ERROR_REPORTED_EXIT_CODE = 32
REGISTRATION_LOOP_ITERATIONS = 100  # an upper bound on the iterations that the SDK needs per request

ResourcesByUrn = dict[str, dict[str, Any]]  # each has a "type" and "outputs"


def flush_child_registrations(parent: pulumi.Resource) -> None:
    """Run the event loop until the engine has the requests for the children of `parent` that have no inputs.

    The SDK otherwise sends nothing until the program's top-level code has returned.
    """

    async def wait_until_sent() -> None:
        await parent.urn.future()
        for _ in range(REGISTRATION_LOOP_ITERATIONS):
            await asyncio.sleep(0)
        await asyncio.sleep(0.003)  # releases the GIL for the thread that sends the request

    _sync_await(wait_until_sent())


def add_child_dependency(component: pulumi.Resource, resource: pulumi.Resource) -> None:
    """Make a `depends_on` that names `component` wait for `resource`, as it would for a child."""
    component._childResources.add(resource)


def read_as_external(
    resource_type: str,
    name: str,
    properties: Mapping[str, Any],
    implementation: ResourceProvider,
    opts: pulumi.ResourceOptions,
) -> None:
    """Read the resource `opts.id` with `implementation`, although `resource_type` is of another package.

    `opts.provider` is a provider of dynamic resources. If the state has a resource with the same URN and ID,
    Pulumi marks it as external without calling its provider, and never deletes it.
    """
    if opts.provider:  # the SDK ignores a provider of another package
        opts.provider.package = resource_type.partition(":")[0]
    pulumi.CustomResource(
        resource_type, name, {**properties, PROVIDER_PROPERTY: serialize_provider(implementation)}, opts
    )


def get_raw_config() -> dict[str, str]:
    """Return the config of all namespaces by qualified key. `pulumi.Config` cannot list its keys."""
    return dict(CONFIG.get())


def get_qualified_stack_name() -> str:
    return f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"


def read_stack_resources() -> ResourcesByUrn:
    """Return the resources in this stack's state. Pulumi 3.125 crashes if the stack has no state."""
    response: Any = pulumi.runtime.invoke(READ_STATE_TOKEN, {"stackName": get_qualified_stack_name()}).value
    return dict(response.get("outputs", {}))


async def read_stack_resources_async() -> ResourcesByUrn:
    """Like `read_stack_resources`, without blocking the event loop."""
    arguments = {"stackName": get_qualified_stack_name()}
    response: Any = await pulumi.runtime.invoke_async(READ_STATE_TOKEN, arguments)
    return dict(response.get("outputs", {}))


async def register_builtin_provider(resource: pulumi.Resource) -> None:
    """Make the engine register its built-in provider, by reading the registered `resource` through it."""
    await pulumi.runtime.invoke_async(GET_RESOURCE_TOKEN, {"urn": await resource.urn.future()})


async def store_outputs(component: pulumi.ComponentResource, outputs: Mapping[str, Any]) -> None:
    """Register `outputs` on `component`, and return once the engine has accepted them."""
    await component.urn.future()
    existing_tasks = asyncio.all_tasks()
    component.register_outputs(outputs)
    await asyncio.gather(*asyncio.all_tasks() - existing_tasks)


def create_exception_getter() -> Callable[[], BaseException | None]:
    """Return a function that gets the exception that the program's top-level code has raised, or None.

    Call this from the top-level code. The SDK defers the exception until the registered resources have
    completed.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    runner_frame = next((frame for frame in frames if frame.f_code is run_pulumi_func.__code__), None)
    return lambda: runner_frame.f_locals["ex"] if runner_frame else None


def exit_after_reported_error() -> NoReturn:
    """Fail the run with the exit code for which the language host prints no error of its own."""
    sys.exit(ERROR_REPORTED_EXIT_CODE)

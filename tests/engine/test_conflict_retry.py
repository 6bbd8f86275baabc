"""`retry_on_conflict` against the API server's optimistic concurrency."""

import asyncio
from functools import partial

import pytest

from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.retry import MAX_ATTEMPTS, retry_on_conflict
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tests.support.objects import build_config_map

CONFIG_MAPS = ApiResource("", "v1", "ConfigMap", "configmaps", True)


@pytest.fixture
def increment_counter(env, hub, ns):
    """A function that increments a ConfigMap's value, and awaits `before_write` after each read."""
    hub.create(build_config_map("counter", ns, value="0"))
    ref = ObjectRef("", "ConfigMap", ns, "counter")

    async def increment_with_retry(before_write):
        async with Client(Connection("hub", "hub", env["KUBECONFIG"])) as client:

            async def write_incremented_value(live):
                value = int(live["data"]["value"])
                await before_write(client, ref, value)
                precondition = {"resourceVersion": live["metadata"]["resourceVersion"]}
                patch = {"metadata": precondition, "data": {"value": str(value + 1)}}
                return await client.patch_object(CONFIG_MAPS, ref, patch)

            return await retry_on_conflict(partial(client.get, CONFIG_MAPS, ref), write_incremented_value)

    return lambda before_write: asyncio.run(increment_with_retry(before_write))


def test_a_concurrent_write_is_not_lost(increment_counter):
    async def write_once(client, ref, value):
        if value == 0:
            await client.patch_object(CONFIG_MAPS, ref, {"data": {"value": "100"}})

    assert increment_counter(write_once)["data"] == {"value": "101"}


def test_the_result_is_none_if_the_object_is_deleted(increment_counter):
    async def delete(client, ref, _value):
        await client.send_request("DELETE", CONFIG_MAPS.build_path(ref.namespace, ref.name))

    assert increment_counter(delete) is None


def test_the_last_attempt_raises_its_conflict(increment_counter, hub, ns):
    async def write_always(client, ref, value):
        await client.patch_object(CONFIG_MAPS, ref, {"data": {"value": str(value + 100)}})

    with pytest.raises(ApiError) as raised:
        increment_counter(write_always)
    assert raised.value.code == 409
    assert hub.get("configmap", "counter", ns)["data"] == {"value": str(100 * MAX_ATTEMPTS)}

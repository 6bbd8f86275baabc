"""Seeded property test of the engine, without Pulumi: after edits and drift, the plan matches the writes."""

import asyncio
import random

import pytest

from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.engine.apply_workspaces import apply_payload
from tenantry.kube.engine.payload import ApplyPayload
from tenantry.kube.engine.plan_workspaces import plan_cluster
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject, InventoryRecord
from tenantry.kube.model.objects import ApiResource
from tests.support.objects import build_object

CONFIG_MAPS = ApiResource("", "v1", "ConfigMap", "configmaps", True)


@pytest.mark.parametrize("seed", range(3))
def test_a_plan_lists_exactly_the_objects_that_the_apply_changes(env, ns, seed):
    rng = random.Random(seed)

    def sample_entries(names, values):
        return {name: rng.choice(values) for name in names if rng.random() < 0.7}

    async def read_live_objects(client):
        return {
            item["metadata"]["name"]: item
            for item in (await client.list_objects(CONFIG_MAPS, ns, {"labelSelector": "tenantry/owner"}))[0]
        }

    async def run_iterations(client):
        discovery, last_applied = await discover_resources(client), {}
        for _ in range(15):
            for live_object in (await read_live_objects(client)).values():
                if rng.random() < 0.15:
                    await client.send_request(
                        "DELETE", CONFIG_MAPS.build_path(ns, live_object["metadata"]["name"])
                    )
                elif rng.random() < 0.3:
                    patch = {"data": sample_entries(["a", "theirs"], ["1", "x", None])}
                    await client.send_request(
                        "PATCH",
                        CONFIG_MAPS.build_path(ns, live_object["metadata"]["name"]),
                        patch,
                        content_type="application/merge-patch+json",
                    )
            desired_data = {
                name: sample_entries("ab", ["1", "2", ""]) for name in sample_entries("pqrstu", [None])
            }
            declaration = Declaration(
                [
                    DeclaredObject(build_object("v1", "ConfigMap", name, ns, data=data), "", ApplyOptions())
                    for name, data in desired_data.items()
                ]
            )

            async def compute_plan(declaration=declaration):
                record = InventoryRecord(
                    ns, frozenset({CONFIG_MAPS.group_kind}), frozenset({ns}), last_applied
                )
                return record, (
                    await plan_cluster(client, discovery, {"": (declaration, record)}, preview=True)
                )[""]

            live_before, (record, initial_plan) = await read_live_objects(client), await compute_plan()
            assert await read_live_objects(client) == live_before
            last_applied.update(
                (
                    await apply_payload(client, record, ApplyPayload.from_plan(initial_plan), lambda _: None)
                ).last_applied
            )
            live_after = await read_live_objects(client)
            assert {change.ref.name for change in initial_plan.changes} == {
                name for name in {*live_before, *live_after} if live_before.get(name) != live_after.get(name)
            }
            assert live_after.keys() == desired_data.keys()
            for name, data in desired_data.items():
                assert data.items() <= live_after[name].get("data", {}).items()
                assert live_after[name].get("data", {}).get("theirs") == live_before.get(name, {}).get(
                    "data", {}
                ).get("theirs")
            assert (await compute_plan())[1].changes == []

    async def connect_and_run():
        async with Client(Connection("hub", "hub", env["KUBECONFIG"])) as client:
            await run_iterations(client)

    asyncio.run(connect_and_run())

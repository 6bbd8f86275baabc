"""Seeded property tests of the order on random graphs. The scheduler is real, and the jobs are fakes."""

import asyncio
import random
from dataclasses import dataclass
from functools import partial
from itertools import product

import pytest

from tenantry.errors import TenantryError
from tenantry.graph.inference import infer_dependencies, list_inferred_edges
from tenantry.graph.order import ClusterDependencies, Job, build_constraints
from tenantry.graph.scheduler import DependencyFailedError, run_jobs
from tenantry.graph.units import Node, list_explicit_edges
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.phases import Phase, get_retire_phase, get_write_phase
from tenantry.kube.model.stages import get_stage
from tests.support.objects import build_config_map, build_crd, build_deployment, build_namespace, build_widget
from tests.support.webhooks import build_webhook_objects

CLUSTERS = ("eu", "us", "hub")
SEEDS = range(150)
DEADLOCK_TIMEOUT_SECONDS = 30


@dataclass
class RandomStack:
    dependencies_by_unit: dict[str, list[str]]
    clusters_by_unit: dict[str, list[str]]
    objects_by_node: dict[Node, dict[ObjectRef, dict]]

    @classmethod
    def generate(cls, rng, *, with_objects_of_others=True):
        """`dependsOn` is acyclic. Objects use any unit's Namespaces, CRDs and webhooks, even in cycles."""
        keys = [f"u{index}" for index in range(rng.randint(2, 9))]
        rng.shuffle(keys)
        dependencies = {
            key: [other for other in keys[:index] if rng.random() < 0.25] for index, key in enumerate(keys)
        }
        clusters = {key: rng.sample(CLUSTERS, rng.randint(1, 3)) for key in keys}
        objects_by_node = {}
        for key in keys:
            for cluster in clusters[key]:
                peers = (
                    [other for other in keys if cluster in clusters[other]]
                    if with_objects_of_others
                    else [key]
                )
                bodies = [build_namespace(key), build_crd(key), build_config_map(key, rng.choice(peers))]
                bodies += [
                    build_deployment(key, rng.choice(peers)),
                    build_widget(rng.choice(peers), key, rng.choice(peers)),
                ]
                bodies += build_webhook_objects(key, key, group=key) if rng.random() < 0.4 else []
                objects_by_node[Node(key, cluster)] = {ObjectRef.from_object(body): body for body in bodies}
        return cls(dependencies, clusters, objects_by_node)

    def list_expected_edges(self):
        """Return each (dependent, dependency) pair of nodes that `dependsOn` specifies."""
        return [
            (Node(unit, cluster), Node(dependency, other_cluster))
            for unit, dependencies in self.dependencies_by_unit.items()
            for dependency, cluster in product(dependencies, self.clusters_by_unit[unit])
            for other_cluster in self.clusters_by_unit[dependency]
            if other_cluster == cluster or cluster not in self.clusters_by_unit[dependency]
        ]

    def list_contents(self):
        """Return (cluster, object, its Namespace or CRD) for each object that has one."""
        return [
            (node.cluster, ref, prerequisite)
            for node, objects in self.objects_by_node.items()
            for ref in objects
            for prerequisite in (
                *([ObjectRef("", "Namespace", "", ref.namespace)] if ref.namespace else []),
                *(
                    [ObjectRef.from_object(build_crd(ref.group.partition(".")[0]))]
                    if ref.kind == "Widget"
                    else []
                ),
            )
        ]

    def run(self, rng, *, is_delete=False, failing_node=None, stalled_cluster=None):
        """Return the index at which each object is written or deleted and each node ends, and the errors."""
        edges = list(list_explicit_edges(self.dependencies_by_unit, self.clusters_by_unit))
        inferred = {}
        for cluster in CLUSTERS:
            nodes = {
                node: objects for node, objects in self.objects_by_node.items() if node.cluster == cluster
            }
            unit_by_ref = {ref: node.unit for node, objects in nodes.items() for ref in objects}
            dependencies = infer_dependencies(
                {ref: body for objects in nodes.values() for ref, body in objects.items()}, {}
            )
            inferred[cluster] = ClusterDependencies(dependencies, unit_by_ref)
            edges += list_inferred_edges(cluster, dependencies, unit_by_ref)
        get_phase = get_retire_phase if is_delete else get_write_phase
        phases_by_node = {
            node: {ref: get_phase(get_stage(ref.group_kind)) for ref in objects}
            for node, objects in self.objects_by_node.items()
        }
        jobs = [
            Job(
                str(node),
                node,
                node.unit,
                {},
                {ref: f"{ref.kind.lower()}s.{ref.group}" for ref in phases},
                is_removal=True,
            )
            if is_delete
            else Job(str(node), node, node.unit, phases)
            for node, phases in phases_by_node.items()
        ]
        constraints = (
            build_constraints(jobs, (), edges, {})
            if is_delete
            else build_constraints(jobs, edges, (), inferred)
        )
        index_by_event = {}

        async def run_job(node, enter_phase):
            for ref, phase in sorted(phases_by_node[node].items(), key=lambda item: item[1]):
                await enter_phase(phase)
                for _ in range(rng.randrange(20) + (2000 if node.cluster == stalled_cluster else 0)):
                    await asyncio.sleep(0)
                if node == failing_node:
                    raise TenantryError("failed")
                index_by_event[node.cluster, ref] = len(index_by_event)
            await enter_phase(Phase.READY)
            index_by_event[node] = len(index_by_event)

        functions = {str(node): partial(run_job, node) for node in self.objects_by_node}
        errors = asyncio.run(asyncio.wait_for(run_jobs(functions, constraints), DEADLOCK_TIMEOUT_SECONDS))
        return index_by_event, {
            node: errors[str(node)] for node in self.objects_by_node if str(node) in errors
        }

    def list_indexes(self, index_by_event, node, *, with_prerequisites):
        refs = (
            ref
            for ref in self.objects_by_node[node]
            if with_prerequisites or ref.kind not in ("Namespace", "CustomResourceDefinition")
        )
        return [index_by_event[node.cluster, ref] for ref in refs]


@pytest.mark.parametrize("is_self_contained", [False, True])
def test_an_apply_follows_depends_on_and_creates_prerequisites_first(is_self_contained):
    for seed in SEEDS:
        stack = RandomStack.generate(rng := random.Random(seed), with_objects_of_others=not is_self_contained)
        indexes, errors = stack.run(rng)

        assert not errors, seed
        for dependent, dependency in stack.list_expected_edges():
            assert indexes[dependency] < min(
                stack.list_indexes(indexes, dependent, with_prerequisites=is_self_contained)
            ), seed
        for cluster, ref, prerequisite in stack.list_contents():
            assert indexes[cluster, prerequisite] < indexes[cluster, ref], seed


def test_a_delete_reverses_depends_on_and_deletes_prerequisites_last():
    for seed in SEEDS:
        stack = RandomStack.generate(rng := random.Random(seed))
        indexes, errors = stack.run(rng, is_delete=True)

        assert not errors, seed
        for dependent, dependency in stack.list_expected_edges():
            last_index = max(stack.list_indexes(indexes, dependent, with_prerequisites=False))
            assert last_index < min(stack.list_indexes(indexes, dependency, with_prerequisites=True)), seed
        for cluster, ref, prerequisite in stack.list_contents():
            assert indexes[cluster, ref] < indexes[cluster, prerequisite], seed


def test_a_failure_stops_exactly_the_nodes_that_depend_on_it():
    for seed in SEEDS:
        stack = RandomStack.generate(rng := random.Random(seed), with_objects_of_others=False)
        failing_node = rng.choice(sorted(stack.objects_by_node))
        expected_nodes = {failing_node}
        for _ in stack.dependencies_by_unit:
            expected_nodes |= {
                dependent for dependent, other in stack.list_expected_edges() if other in expected_nodes
            }

        indexes, errors = stack.run(rng, failing_node=failing_node)

        assert errors.keys() == expected_nodes == stack.objects_by_node.keys() - indexes.keys(), seed
        for node in expected_nodes - {failing_node}:
            assert isinstance(errors[node], DependencyFailedError) and errors[node].failed_job == str(
                failing_node
            )


def test_a_slow_cluster_delays_no_other_that_has_the_same_units():
    for seed in range(10):
        stack = RandomStack.generate(rng := random.Random(seed), with_objects_of_others=False)
        stack.objects_by_node = {
            Node(node.unit, cluster): objects
            for node, objects in stack.objects_by_node.items()
            for cluster in ("eu", "us")
        }
        stack.clusters_by_unit = {unit: ["eu", "us"] for unit in stack.clusters_by_unit}

        indexes, _ = stack.run(rng, stalled_cluster="us")

        assert max(indexes[Node(unit, "eu")] for unit in stack.clusters_by_unit) < min(
            indexes[Node(unit, "us")] for unit in stack.clusters_by_unit
        )

"""Benchmark costs that are independent of object count: sandbox startup, a small stack, and many clusters."""

import argparse
import shutil
import time
from collections.abc import Iterator

from benchmarks.harness import PULUMI_PREVIEW, PULUMI_UP, ROOT, create_harness
from benchmarks.latency import add_latency
from benchmarks.table import print_comparison, print_heading
from benchmarks.workload import build_tenants

EMPTY_PROGRAM = """
from pulumi.dynamic import CreateResult, Resource, ResourceProvider

class NoopProvider(ResourceProvider):
    def create(self, props):
        return CreateResult("id", {})

class NoopResource(Resource):
    pass

NoopResource(NoopProvider(), "nothing", {})
"""
CLUSTER_COUNT, OBJECT_COUNT = 20, 2000


def measure_small_stack(_peer_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements of the `dev` stack, against a program with one no-op resource."""
    start = time.perf_counter()
    with create_harness(("hub", "eu", "us")) as harness:
        yield "start of three clusters", 0, time.perf_counter() - start
        shutil.copytree(ROOT / "stacks", harness.project / "stacks", dirs_exist_ok=True)
        harness.add_peer(EMPTY_PROGRAM)
        harness.run_command(PULUMI_UP, "peer")
        yield "first up", 0, harness.time_command(f"{PULUMI_UP} --stack dev").seconds
        for _ in range(5):
            yield (
                "no-change preview",
                0,
                harness.time_command(f"{PULUMI_PREVIEW} --stack dev --expect-no-changes").seconds,
            )
            yield (
                "no-change preview",
                1,
                harness.time_command(f"{PULUMI_PREVIEW} --expect-no-changes", "peer").seconds,
            )


def measure_many_clusters(_peer_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements of the same number of objects on many clusters (side 0) and on one (side 1)."""
    for side, cluster_count in enumerate((CLUSTER_COUNT, 1)):
        with (
            create_harness(cluster_names := [f"c{index}" for index in range(cluster_count)]) as harness,
            add_latency(harness.sandbox.root / "kubeconfig", 50),
        ):
            manifest_name = harness.write_manifest(
                "all.yaml", build_tenants("t", OBJECT_COUNT // cluster_count, workloads=False)
            )
            harness.configure_stack(manifests={"all": {"clusters": cluster_names, "files": [manifest_name]}})
            for step, command in (
                ("first up", PULUMI_UP),
                ("no-change up", PULUMI_UP),
                ("preview", PULUMI_PREVIEW),
            ):
                yield step, side, harness.time_command(command).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    round_count = parser.parse_args().rounds
    print_heading("Case", "Step", "Tenantry", "Baseline", "Ratio")
    print_comparison(measure_small_stack, round_count, "dev, against one empty resource")
    print_comparison(
        measure_many_clusters,
        round_count,
        f"{OBJECT_COUNT:,} objects at 50 ms on {CLUSTER_COUNT} clusters, against one",
    )


if __name__ == "__main__":
    main()

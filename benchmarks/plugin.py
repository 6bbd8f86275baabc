"""Benchmark manifests against pulumi-kubernetes' ConfigFile, at its default and at raised rate limits."""

import argparse
import os
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import PULUMI_DESTROY, PULUMI_PREVIEW, PULUMI_UP, create_harness
from benchmarks.table import print_comparison, print_heading
from benchmarks.workload import build_tenants
from interop import programs

PEER_PROGRAM = """
import pulumi
import pulumi_kubernetes

pulumi.ComponentResource("kubernetes:yaml/v2:ConfigFile", "all", {"file": "objects.yaml"}, remote=True)
"""
RATE_LIMIT_ENVIRONMENTS = {
    "default": {},
    "raised": {"PULUMI_K8S_CLIENT_QPS": "2000", "PULUMI_K8S_CLIENT_BURST": "4000"},
}
COMMAND_BY_STEP = {
    "first up": PULUMI_UP,
    "no-change preview": f"{PULUMI_PREVIEW} --expect-no-changes",
    "destroy": PULUMI_DESTROY,
}


def run_round(object_count: int, rate_limits: str, peer_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements for `object_count` objects, with the plugin at `rate_limits`.

    If `peer_first` is true, the plugin runs before Tenantry in each step.
    """
    plugin_environment = programs.get_plugin_environment()
    with create_harness() as harness:
        harness.write_manifest("objects.yaml", build_tenants("t", object_count, workloads=False))
        harness.configure_stack(manifests={"tenants": {"clusters": ["hub"], "files": ["objects.yaml"]}})
        harness.add_peer(PEER_PROGRAM)
        harness.write_manifest("peer/objects.yaml", build_tenants("p", object_count, workloads=False))
        search_path = os.pathsep.join([harness.sandbox.get_environment()["PATH"], plugin_environment["PATH"]])
        for step, command in COMMAND_BY_STEP.items():
            for side in (1, 0) if peer_first else (0, 1):
                timing = (
                    harness.time_command(
                        command,
                        "peer",
                        **plugin_environment | RATE_LIMIT_ENVIRONMENTS[rate_limits] | {"PATH": search_path},
                    )
                    if side
                    else harness.time_command(command)
                )
                yield step, side, timing.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=2000)
    parser.add_argument(
        "--limits", choices=RATE_LIMIT_ENVIRONMENTS, nargs="+", default=list(RATE_LIMIT_ENVIRONMENTS)
    )
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["TENANTRY_PROGRAMS"] = str(programs.install_current_pulumi())
    print_heading("Peer rate limits", "Step", "Tenantry", "pulumi-kubernetes", "Ratio")
    for rate_limits in arguments.limits:
        print_comparison(partial(run_round, arguments.objects, rate_limits), arguments.rounds, rate_limits)


if __name__ == "__main__":
    main()

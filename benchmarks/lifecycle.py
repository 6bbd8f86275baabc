"""Benchmark each component from first preview to destroy, against a peer on a second cluster.

kubectl receives the objects that Tenantry computed, and waits only for deletion. For apps, helmfile applies
them. Both peers do the same work for no change as for one change, so one run is reported for both steps.
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from itertools import product
from unittest.mock import patch

from benchmarks.apps import build_helmfile_command, write_helmfile
from benchmarks.harness import (
    KUBECTL_APPLY,
    KUBECTL_DIFF,
    PULUMI_DESTROY,
    PULUMI_PREVIEW,
    PULUMI_UP,
    Harness,
    create_harness,
)
from benchmarks.latency import add_latency
from benchmarks.scenarios import CHART, SCENARIOS
from benchmarks.table import measure_medians, print_heading, print_row
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.stages import get_stage
from tenantry.state.reader import read_deployment

PEER_CONTEXT_FLAG = "--context peer"
# `kubectl delete --wait` polls sequentially, five objects per second.
DELETE_SCRIPT = f"""
kubectl delete --ignore-not-found --wait=false -f kubectl.yaml {PEER_CONTEXT_FLAG}
while kubectl get namespaces --field-selector status.phase=Terminating -oname {PEER_CONTEXT_FLAG} | grep -q .
do sleep 0.5
done
"""
STEPS: tuple[str, ...] = (
    "First preview",
    "First up",
    "No change",
    "One change",
    "Preview",
    "Refresh",
    "Destroy",
)
STEPS += ("Status", "History")


def export_deployed_objects(harness: Harness) -> None:
    """Write the objects deployed in `harness` to kubectl.yaml, in apply order."""
    with chdir(harness.project), patch.dict(os.environ, harness.sandbox.get_environment()):
        objects = [body for component in read_deployment(None).components for body in component.objects]
    harness.write_manifest(
        "kubectl.yaml", sorted(objects, key=lambda body: get_stage(ObjectRef.from_object(body).group_kind))
    )


def prepare_peer_commands(
    harness: Harness, component: str, size: int, latency_ms: int, variant: str
) -> tuple[str, str]:
    """Write the peer's input files to `harness`, and return its apply and delete commands for `component`.

    `size`, `variant` and `latency_ms` set helmfile's release count, values and concurrency.
    """
    export_deployed_objects(harness)
    if component != "apps":
        (harness.project / "delete.sh").write_text(DELETE_SCRIPT)
        return f"{KUBECTL_APPLY} {PEER_CONTEXT_FLAG}", "sh -e delete.sh"
    releases = [
        {"name": f"web-p{index}", "namespace": f"web-p{index}", "kubeContext": "peer", "chart": str(CHART)}
        | {"values": [{} if index else {"greeting": variant}]}
        for index in range(size)
    ]
    write_helmfile(harness, releases)
    concurrency = 24 if latency_ms else 4
    return build_helmfile_command("sync", concurrency), build_helmfile_command("destroy", concurrency)


def run_round(
    component: str, size: int, latency_ms: int, _peer_first: bool
) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements of `component` at `size` and `latency_ms`, then the peak memory in MiB."""
    peak_bytes = []

    def time_tenantry(command: str) -> float:
        peak_bytes.append((timing := harness.time_command(command)).peak_python_bytes)
        return timing.seconds

    with create_harness(("hub", "peer")) as harness:
        configure_variant = SCENARIOS[component](harness, size)
        configure_variant("a")
        with add_latency(harness.sandbox.root / "kubeconfig", latency_ms):
            yield "First preview", 0, time_tenantry(PULUMI_PREVIEW)
            yield "First up", 0, time_tenantry(PULUMI_UP)
            yield (
                "First up",
                1,
                harness.time_command(
                    prepare_peer_commands(harness, component, size, latency_ms, "a")[0]
                ).seconds,
            )
            yield "No change", 0, time_tenantry(f"{PULUMI_UP} --expect-no-changes")
            configure_variant("b")
            yield "One change", 0, time_tenantry(PULUMI_UP)
            apply_command, delete_command = prepare_peer_commands(harness, component, size, latency_ms, "b")
            yield "One change", 1, (apply_seconds := harness.time_command(apply_command).seconds)
            yield "No change", 1, apply_seconds
            yield "Preview", 0, time_tenantry(PULUMI_PREVIEW)
            yield (
                "Preview",
                1,
                (diff_seconds := harness.time_command(f"{KUBECTL_DIFF} {PEER_CONTEXT_FLAG}").seconds),
            )
            yield "Refresh", 0, time_tenantry("pulumi refresh --yes --skip-preview")
            yield "Refresh", 1, diff_seconds
            yield "Status", 0, time_tenantry("tenantry status")
            if component == "apps":
                yield "History", 0, time_tenantry("tenantry history web")
            yield "Destroy", 0, time_tenantry(PULUMI_DESTROY)
            yield "Destroy", 1, harness.time_command(delete_command).seconds
    yield "MiB", 0, max(peak_bytes) >> 20


def format_cell(seconds: float | None = None, peer_seconds: float | None = None) -> str:
    """Return `seconds` and its speedup over `peer_seconds` as a table cell, omitting absent values."""
    return (
        ""
        if seconds is None
        else f"{seconds:.1f}" + (f" ({peer_seconds / seconds:.1f}x)" if peer_seconds else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--components", choices=SCENARIOS, nargs="+", default=list(SCENARIOS))
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[2, 20, 200], help="tenants, targets, apps or nodes"
    )
    parser.add_argument("--latencies", type=int, nargs="+", default=[0, 50], help="in ms")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Component", "Size", "ms", *STEPS, "MiB")
    for case in product(arguments.components, arguments.sizes, arguments.latencies):
        medians = measure_medians(partial(run_round, *case), arguments.rounds)
        print_row(*case, *(format_cell(*medians.get(step, ())) for step in STEPS), round(medians["MiB"][0]))


if __name__ == "__main__":
    main()

"""Benchmark `pulumi` commands against kubectl, with equivalent objects on one API server."""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks.harness import KUBECTL_APPLY, KUBECTL_DIFF, PULUMI_PREVIEW, PULUMI_UP, create_harness
from benchmarks.table import print_comparison, print_heading
from benchmarks.workload import build_tenants, get_object_path
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.kube.model.stages import Stage, get_stage

COMMANDS_BY_STEP = {
    "first up": (PULUMI_UP, KUBECTL_APPLY),
    "no-change up": (f"{PULUMI_UP} --expect-no-changes", KUBECTL_APPLY),
    "drift preview": (PULUMI_PREVIEW, KUBECTL_DIFF),
    "one-object up": (PULUMI_UP, KUBECTL_APPLY),
}
# Whether tenants have workloads, and whether Tenantry waits for them. kubectl never waits.
PLATFORMS = {"settings": (False, True), "workloads": (True, True), "workloads-no-wait": (True, False)}


def build_requests_by_stage(objects: list[Object]) -> list[list[tuple[str, str]]]:
    """Return the URL path and JSON body of each of `objects`, grouped by apply stage."""
    stages: dict[Stage, list[tuple[str, str]]] = {stage: [] for stage in Stage}
    for body in objects:
        stages[get_stage(ObjectRef.from_object(body).group_kind)].append(
            (get_object_path(body), json.dumps(body))
        )
    return list(stages.values())


def run_round(object_count: int, platform: str, kubectl_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements for `object_count` objects of `platform`.

    If `kubectl_first` is true, kubectl runs before Tenantry in each step.
    """
    workloads, wait = PLATFORMS[platform]
    with create_harness() as harness:
        harness.configure_stack(
            manifests={"tenants": {"clusters": ["hub"], "files": ["tenantry.yaml"], "wait": wait}}
        )
        for name in ("tenantry", "kubectl"):
            harness.write_manifest(f"{name}.yaml", build_tenants(name[0], object_count, workloads=workloads))
        peak_bytes = 0
        for step, commands in COMMANDS_BY_STEP.items():
            for side in (1, 0) if kubectl_first else (0, 1):
                if step == "drift preview":
                    patch = '{"data":{"setting-0":"x"}}'
                    harness.run_command(f"kubectl patch -n {'tk'[side]}-tenant-0 cm/settings -p {patch}")
                timing = harness.time_command(commands[side])
                peak_bytes = max(peak_bytes, timing.peak_python_bytes)
                yield step, side, timing.seconds
        yield "preview", 0, harness.time_command(PULUMI_PREVIEW).seconds
        yield (
            "preview with policies",
            0,
            harness.time_command(f"{PULUMI_PREVIEW} --policy-pack policies").seconds,
        )
        (harness.project / "floor.json").write_text(
            json.dumps(build_requests_by_stage(build_tenants("f", object_count, workloads=workloads)))
        )
        yield (
            "first up of a minimal client",
            0,
            harness.time_command("python -m benchmarks.floor floor.json").seconds,
        )
        print(f"Peak RSS of any Python process: {peak_bytes >> 20} MiB.", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--platforms", choices=PLATFORMS, nargs="+", default=list(PLATFORMS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Objects", "Platform", "Step", "Tenantry", "kubectl", "Ratio")
    for object_count, platform in product(arguments.objects, arguments.platforms):
        print_comparison(
            partial(run_round, object_count, platform), arguments.rounds, f"{object_count:,}", platform
        )


if __name__ == "__main__":
    main()

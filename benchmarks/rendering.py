"""Benchmark what patches, variables and Kustomize add to a run."""

import argparse
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import PULUMI_PREVIEW, PULUMI_UP, Harness, create_harness
from benchmarks.table import print_cost_ratios, print_heading
from benchmarks.workload import build_tenants

PREVIEWS_PER_ROUND = 5
PATCHES = [
    {
        "target": {"kind": "Deployment"},
        "patch": {"spec": {"template": {"spec": {"subdomain": "${cluster.name}"}}}},
    },
    {"target": {"kind": "Service"}, "patch": [{"op": "add", "path": "/metadata/labels/a", "value": "b"}]},
]


def configure_app(harness: Harness, target_count: int, *, is_patched: bool) -> None:
    """Configure `harness` with the `helm create` chart on `target_count` targets."""
    harness.run_command("helm create web")
    app = {
        "chart": {"path": "web"},
        "targets": [f"hub:p{index}" for index in range(target_count)],
        "answers": [{"values": {"podLabels.cluster": "${cluster.name}" if is_patched else "hub"}}],
    }
    harness.configure_stack(
        apps={"web": app | ({"substitute": True, "patches": PATCHES} if is_patched else {})}
    )


def run_patch_round(target_count: int, plain_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the times of an app on `target_count` targets with patches and variables, and without."""
    sides = (1, 0) if plain_first else (0, 1)
    with create_harness() as patched, create_harness() as plain:
        harnesses = patched, plain
        for side in sides:
            configure_app(harnesses[side], target_count, is_patched=not side)
            yield (
                f"{target_count} patched targets: first up",
                side,
                harnesses[side].time_command(PULUMI_UP).seconds,
            )
        for side in sides * PREVIEWS_PER_ROUND:
            seconds = harnesses[side].time_command(PULUMI_PREVIEW).seconds
            yield f"{target_count} patched targets: no-change preview", side, seconds


def run_overlay_round(object_count: int, manifests_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the times of an overlay of `object_count` objects, and of its build plus a manifest set."""
    for side in (1, 0) if manifests_first else (0, 1):
        with create_harness() as harness:
            (harness.project / "overlay").mkdir()
            harness.write_manifest("overlay/objects.yaml", build_tenants("a", object_count, workloads=False))
            kustomization = {"resources": ["objects.yaml"], "commonAnnotations": {"a": "b"}}
            harness.write_manifest("overlay/kustomization.yaml", [kustomization])
            build_seconds = 0.0
            if side:
                build_seconds = harness.time_command("kustomize build overlay -o built.yaml").seconds
                harness.configure_stack(manifests={"a": {"clusters": {}, "files": ["built.yaml"]}})
            else:
                harness.configure_stack(kustomize={"a": {"clusters": {}, "path": "overlay"}})
            for step, command in (("first up", PULUMI_UP), ("no-change preview", PULUMI_PREVIEW)):
                seconds = build_seconds + harness.time_command(command).seconds
                yield f"Overlay of {object_count:,} objects: {step}", side, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=100, help="0 skips the step")
    parser.add_argument("--objects", type=int, default=10_000, help="0 skips the step")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Step", "Time", "Baseline", "Ratio")
    for run_round, size in ((run_patch_round, arguments.targets), (run_overlay_round, arguments.objects)):
        if size:
            print_cost_ratios(partial(run_round, size), arguments.rounds)


if __name__ == "__main__":
    main()

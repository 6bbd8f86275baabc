"""Benchmark how a run grows with the number of apps: a preview of one of them, and the first up of all."""

import argparse
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import PULUMI_PREVIEW, PULUMI_UP, Harness, create_harness
from benchmarks.table import print_cost_ratios, print_heading

PREVIEWS_PER_ROUND = 5


def configure_apps(harness: Harness, app_count: int, first_tag: str = "v1") -> None:
    """Configure `harness` with `app_count` apps of the `helm create` chart. `app-0` has `first_tag`."""
    if not (harness.project / "web").exists():
        harness.run_command("helm create web")
    apps = {
        name: {
            "chart": {"path": "web"},
            "targets": [{"clusters": {}, "release": name, "namespace": name}],
            "answers": [{"values": {"image.tag": "v1" if index else first_tag}}],
        }
        for index, name in enumerate(f"app-{number}" for number in range(app_count))
    }
    harness.configure_stack(apps=apps)


def run_preview_round(app_count: int, small_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the times to preview one changed app among `app_count`, and in a stack without the others."""
    with create_harness() as large, create_harness() as small:
        for harness, count in ((large, app_count), (small, 1)):
            configure_apps(harness, count)
            harness.run_command(PULUMI_UP)
            configure_apps(harness, count, "v2")
        for side in ((1, 0) if small_first else (0, 1)) * PREVIEWS_PER_ROUND:
            timing = (
                small.time_command(PULUMI_PREVIEW)
                if side
                else large.time_command(PULUMI_PREVIEW, TENANTRY_ONLY="apps.app-0")
            )
            yield f"Preview of one app of {app_count}, and of its only app", side, timing.seconds


def run_first_up_round(app_count: int, small_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the times of the first up of `app_count` apps, and of a tenth as many."""
    for side in (1, 0) if small_first else (0, 1):
        with create_harness() as harness:
            configure_apps(harness, app_count // 10 if side else app_count)
            step = f"First up of {app_count} apps, and of {app_count // 10}"
            yield step, side, harness.time_command(PULUMI_UP).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preview-apps", type=int, default=100, help="0 skips the step")
    parser.add_argument("--up-apps", type=int, default=300, help="0 skips the step")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Step", "Large stack", "Small stack", "Ratio")
    for run_round, app_count in (
        (run_preview_round, arguments.preview_apps),
        (run_first_up_round, arguments.up_apps),
    ):
        if app_count:
            print_cost_ratios(partial(run_round, app_count), arguments.rounds)


if __name__ == "__main__":
    main()

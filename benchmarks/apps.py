"""Benchmark the `helm create` chart on many targets against `helmfile sync`. Both wait for ready pods.

helmfile first runs in one sandbox per concurrency, to find the fastest. Both then share a sandbox per round.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle

import yaml

from benchmarks.harness import PULUMI_UP, Harness, create_harness
from benchmarks.table import print_comparison, print_heading
from tenantry import toolchain

CLUSTERS = ("hub", "eu", "us")
HELMFILE = toolchain.Package(
    "helmfile-1.5.2-hfc2019e_0.conda",
    "4af62a6f581b3c221948ad513ac23d125853b5c64799b98239596853d49493ea",
    42983845,
    ("helmfile",),
)
IMAGE_TAG_BY_STEP = {"first up": "v1", "no-change up": "v1", "new image": "v2"}


def configure_releases(harness: Harness, target_count: int, tag: str) -> None:
    """Configure the stack and helmfile in `harness` with `target_count` releases of image tag `tag`."""
    if not (harness.project / "web").exists():
        harness.run_command("helm create web")
    targets = list(zip(cycle(CLUSTERS), (f"p{index}" for index in range(target_count))))
    app = {"chart": {"path": "web"}, "targets": [":".join(target) for target in targets]}
    harness.configure_stack(apps={"web": app | {"answers": [{"values": {"image.tag": tag}}]}})
    releases = [
        {"name": f"peer-{project}", "namespace": f"peer-{project}", "kubeContext": cluster, "chart": "./web"}
        | {"values": [{"image": {"tag": tag}}]}
        for cluster, project in targets
    ]
    write_helmfile(harness, releases)


def write_helmfile(harness: Harness, releases: Sequence[object]) -> None:
    """Write a helmfile.yaml with `releases` to the project of `harness`."""
    helmfile = {"helmDefaults": {"wait": True, "createNamespace": True}, "releases": releases}
    (harness.project / "helmfile.yaml").write_text(yaml.safe_dump(helmfile))


def build_helmfile_command(command: str, concurrency: int) -> str:
    """Install helmfile, and return the command line for its subcommand `command` at `concurrency`."""
    directory = toolchain.install_toolchain([HELMFILE])
    return f"{directory}/helmfile {command} --skip-deps --concurrency {concurrency}"


def find_best_concurrency(target_count: int, candidates: list[int]) -> dict[str, int]:
    """Return, by step, the concurrency in `candidates` that syncs `target_count` releases fastest."""
    seconds_by_step: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for concurrency in candidates:
        with create_harness(CLUSTERS) as harness:
            for step, tag in IMAGE_TAG_BY_STEP.items():
                configure_releases(harness, target_count, tag)
                seconds_by_step[step][concurrency] = harness.time_command(
                    build_helmfile_command("sync", concurrency)
                ).seconds
    return {
        step: min(seconds_by_concurrency, key=seconds_by_concurrency.__getitem__)
        for step, seconds_by_concurrency in seconds_by_step.items()
    }


def run_round(
    target_count: int, concurrency_by_step: dict[str, int], peer_first: bool
) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements for `target_count` releases, with helmfile at `concurrency_by_step`.

    If `peer_first` is true, helmfile runs before Tenantry in each step.
    """
    with create_harness(CLUSTERS) as harness:
        for step, tag in IMAGE_TAG_BY_STEP.items():
            configure_releases(harness, target_count, tag)
            for side in (1, 0) if peer_first else (0, 1):
                yield (
                    step,
                    side,
                    harness.time_command(
                        build_helmfile_command("sync", concurrency_by_step[step]) if side else PULUMI_UP
                    ).seconds,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, nargs="+", default=[3, 100])
    parser.add_argument("--concurrency", type=int, nargs="+", default=[4, 12, 32, 100])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Targets", "Its concurrency", "Step", "Tenantry", "helmfile", "Ratio")
    for target_count in arguments.targets:
        candidates = sorted({min(candidate, target_count) for candidate in arguments.concurrency})
        concurrency_by_step = (
            find_best_concurrency(target_count, candidates)
            if candidates[1:]
            else dict.fromkeys(IMAGE_TAG_BY_STEP, candidates[0])
        )
        print_comparison(
            partial(run_round, target_count, concurrency_by_step),
            arguments.rounds,
            target_count,
            "/".join(map(str, concurrency_by_step.values())),
        )


if __name__ == "__main__":
    main()

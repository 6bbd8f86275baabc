"""Runs benchmark rounds, and prints their medians as a Markdown table."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

# Takes whether the peer runs first. Yields measurements as (step, side, seconds).
# Side 0 is Tenantry, 1 the peer.
RoundRunner = Callable[[bool], Iterable[tuple[str, int, float]]]


def print_row(*cells: object) -> None:
    """Print `cells` as one table row."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*columns: str) -> None:
    """Print the header row with `columns`, and the separator row."""
    print_row(*columns)
    print(f"{'|---' * len(columns)}|")


def measure_medians(run_round: RoundRunner, round_count: int) -> dict[str, list[float]]:
    """Call `run_round` `round_count` times. Return, by step, the medians of Tenantry and of any peer."""
    samples_by_step: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for round_index in range(round_count):
        for step, side, seconds in run_round(bool(round_index % 2)):
            samples_by_step[step][side].append(seconds)
    return {
        step: [median(samples) for samples in samples_by_side if samples]
        for step, samples_by_side in samples_by_step.items()
    }


def print_cost_ratios(run_round: RoundRunner, round_count: int) -> None:
    """Call `run_round` `round_count` times. Print a row per step: both medians, and first over second."""
    for step, (seconds, baseline_seconds) in measure_medians(run_round, round_count).items():
        print_row(step, f"{seconds:.2f} s", f"{baseline_seconds:.2f} s", f"{seconds / baseline_seconds:.2f}x")


def print_comparison(run_round: RoundRunner, round_count: int, *leading_cells: object) -> None:
    """Call `run_round` `round_count` times. Print a row per step: `leading_cells`, medians and speedup."""
    for step, (tenantry_seconds, *peer_seconds) in measure_medians(run_round, round_count).items():
        peer_cells = (
            [f"{peer_seconds[0]:.2f} s", f"{peer_seconds[0] / tenantry_seconds:.2f}x"]
            if peer_seconds
            else ["", ""]
        )
        print_row(*leading_cells, step, f"{tenantry_seconds:.2f} s", *peer_cells)

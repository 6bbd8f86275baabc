"""Time `tenantry import helm` against `helm list` and each `helm get values`, four at a time."""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Harness, create_harness
from benchmarks.table import print_heading, print_row

HELM_CONCURRENCY = 4


def run_helm_commands(harness: Harness, commands: list[str]) -> None:
    with ThreadPoolExecutor(HELM_CONCURRENCY) as executor:
        list(
            executor.map(
                lambda text: harness.read_output("helm", *text.split(), "--kube-context=hub"), commands
            )
        )


def time_helm(harness: Harness) -> float:
    """Return the seconds in which Helm prints the values of all releases."""
    start = time.perf_counter()
    releases = json.loads(
        harness.read_output("helm", "list", "-A", "--max=0", "-ojson", "--kube-context=hub")
    )
    run_helm_commands(harness, [f"get values {item['name']} -n {item['namespace']}" for item in releases])
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", type=int, default=100)
    parser.add_argument("--secrets", type=int, nargs="+", default=[0, 10, 100], help="In ascending order.")
    parser.add_argument("--chart", help="The path of a chart. Default: that of `helm create`.")
    arguments, previous_count = parser.parse_args(), 0
    print_heading("Releases", "With a password", "Tenantry", "Helm", "Ratio")
    with create_harness() as harness:
        harness.run_command("helm create web")
        options = f"{arguments.chart or 'web'} --create-namespace --set=replicaCount=0"
        commands = [f"upgrade -i web-{index} -n p{index} {options}" for index in range(arguments.releases)]
        run_helm_commands(harness, commands)
        for count in arguments.secrets:
            upgrades = enumerate(commands[previous_count:count], previous_count)
            run_helm_commands(harness, [f"{command},password=value-{index}" for index, command in upgrades])
            harness.configure_stack()
            command = f"tenantry import helm --context=hub --output=imported-{count}.yaml"
            seconds, helm_seconds = harness.time_command(command).seconds, time_helm(harness)
            print_row(
                len(commands),
                count,
                f"{seconds:.1f} s",
                f"{helm_seconds:.1f} s",
                f"{helm_seconds / seconds:.1f}x",
            )
            previous_count = count


if __name__ == "__main__":
    main()

"""Benchmark a market network's lifecycle, and its first up against one dynamic resource per object."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

from benchmarks.harness import PULUMI_DESTROY, PULUMI_UP, ROOT, Harness, Timing, create_harness
from benchmarks.table import print_heading, print_row
from benchmarks.workload import get_object_path
from components.market_network.namespaces import declare_namespaces
from components.market_network.network import Network
from components.market_network.spec import NetworkSpec
from tenantry.kube.manifests.documents import parse_manifest
from tenantry.kube.model.objects import with_metadata

APIS_MANIFEST, APP_MANIFEST = (ROOT / f"stacks/base/market/{name}.yaml" for name in ("apis", "bidder"))
PEER_STEP = "first up, one resource for each object"


def build_network(app_count: int) -> dict[str, Any]:
    """Return the config of a market network with `app_count` apps."""
    app = {"kind": "MarketBidder", "files": [str(APP_MANIFEST)]}
    return {"cluster": "hub", "apps": {f"app-{index}": dict(app) for index in range(app_count)}}


def prepare_peer(harness: Harness, app_count: int) -> None:
    """Create the peer project in `harness`, with the objects of a network of `app_count` apps."""
    spec = NetworkSpec.model_validate(build_network(app_count))
    documents = parse_manifest(APP_MANIFEST.read_bytes(), APP_MANIFEST.name)
    objects_by_path = {}
    for declared in declare_namespaces(
        Network("peer", "", spec, dict.fromkeys(spec.apps, documents))
    ).objects:
        is_namespaced = declared.body["kind"] != "Namespace"
        body = (
            with_metadata(declared.body, namespace=declared.options.namespace)
            if is_namespaced
            else declared.body
        )
        objects_by_path[get_object_path(body)] = body
    harness.add_peer("from benchmarks.resource_per_object import declare_resources\n\ndeclare_resources()\n")
    (harness.project / "peer/objects.json").write_text(json.dumps(objects_by_path))


def run_round(app_count: int, peer_first: bool) -> Iterator[tuple[str, Timing]]:
    """Yield each step and its timing for `app_count` apps. If `peer_first` is true, the peer runs first."""
    with create_harness() as harness:
        harness.run_command(f"kubectl apply -f {APIS_MANIFEST}")
        prepare_peer(harness, app_count)
        harness.configure_stack(marketNetworks={"market": build_network(app_count)})
        for step, subdirectory in [("first up", ""), (PEER_STEP, "peer")][:: -1 if peer_first else 1]:
            yield step, harness.time_command(PULUMI_UP, subdirectory)
        yield "no-change up", harness.time_command(f"{PULUMI_UP} --expect-no-changes")
        harness.configure_stack(marketNetworks={"market": build_network(app_count + 1)})
        yield "preview of one more app", harness.time_command("pulumi preview")
        yield "up of one more app", harness.time_command(PULUMI_UP)
        harness.configure_stack(marketNetworks={"market": build_network(app_count)})
        yield "up of one app fewer", harness.time_command(PULUMI_UP)
        yield "destroy", harness.time_command(PULUMI_DESTROY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", type=int, nargs="+", default=[3, 100])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Apps", "Step", "Time", "Lines of output")
    for app_count in arguments.apps:
        timings: defaultdict[str, list[Timing]] = defaultdict(list)
        for round_index in range(arguments.rounds):
            for step, timing in run_round(app_count, bool(round_index % 2)):
                timings[step].append(timing)
        for step, step_timings in timings.items():
            print_row(
                app_count,
                step,
                f"{median(timing.seconds for timing in step_timings):.1f} s",
                step_timings[0].output_line_count,
            )


if __name__ == "__main__":
    main()

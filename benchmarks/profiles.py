"""Benchmark a usage profile against kubectl on its expanded YAML, and the latency of `tenantry watch`."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import KUBECTL_APPLY, KUBECTL_DIFF, PULUMI_UP, Harness, create_harness
from benchmarks.table import print_comparison, print_heading
from tenantry.kube.model.objects import RBAC_GROUP, Object

ORGANIZATION_LABEL = "appuio.io/organization"
PROFILE_RESOURCES: dict[str, Object] = {
    "compute": {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "spec": {"hard": {"pods": "20", "requests.cpu": "4"}},
    },
    "defaults": {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "spec": {"limits": [{"type": "Container", "default": {"cpu": "1"}}]},
    },
    "isolate": {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": {"podSelector": {}}},
    "platform": {"apiVersion": "v1", "kind": "ConfigMap", "data": {"zone": "eu", "support": "platform team"}},
    "auditors": {
        "apiVersion": f"{RBAC_GROUP}/v1",
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": "view"},
        "subjects": [{"apiGroup": RBAC_GROUP, "kind": "Group", "name": "auditors"}],
    },
}
COMMANDS_BY_STEP = {
    "first up": (PULUMI_UP, KUBECTL_APPLY),
    "no-change up": (PULUMI_UP, KUBECTL_APPLY),
    "no-change preview": ("pulumi preview", KUBECTL_DIFF),
}


def create_namespaces(harness: Harness, names: list[str], label: str) -> None:
    """Create the Namespaces `names` in `harness`, each with the label key `label`."""
    metadata_entries = ({"name": name, "labels": {label: "x"}} for name in names)
    harness.write_manifest(
        "namespaces.yaml",
        [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata} for metadata in metadata_entries],
    )
    harness.run_command("kubectl create -f namespaces.yaml")


def measure_watch(harness: Harness) -> Iterator[tuple[str, int, float]]:
    """Yield the time that `tenantry watch` takes in `harness` to create a quota, and to revert an edit."""

    def time_quota_reconciliation(namespace: str) -> float:
        start = time.perf_counter()
        wait_command = f"kubectl wait -n {namespace} quota/compute --timeout=60s"
        harness.run_command(f"{wait_command} --for=create")
        harness.run_command(f"{wait_command} --for=jsonpath={{.spec.hard.pods}}=20")
        return time.perf_counter() - start

    command = ["tenantry", "watch", "--listen=127.0.0.1:0"]
    env = os.environ | harness.sandbox.get_environment()
    with subprocess.Popen(command, cwd=harness.project, env=env, stdout=subprocess.DEVNULL) as watch_process:
        try:
            time.sleep(8)
            create_namespaces(harness, ["new"], ORGANIZATION_LABEL)
            yield "watch reconciles a new namespace", 0, time_quota_reconciliation("new")
            time.sleep(8)
            harness.run_command('kubectl patch -n new quota/compute -p {"spec":{"hard":{"pods":"777"}}}')
            yield "watch restores an edited quota", 0, time_quota_reconciliation("new")
        finally:
            watch_process.terminate()


def run_round(namespace_count: int, kubectl_first: bool) -> Iterator[tuple[str, int, float]]:
    """Yield the measurements for `namespace_count` Namespaces. `kubectl_first` sets the order of sides."""
    with create_harness() as harness:
        peer_namespaces = [f"k-{index}" for index in range(namespace_count)]
        create_namespaces(harness, [f"t-{index}" for index in range(namespace_count)], ORGANIZATION_LABEL)
        create_namespaces(harness, peer_namespaces, "peer")
        peer_objects = (
            {"metadata": {"name": name, "namespace": namespace}} | body
            for namespace in peer_namespaces
            for name, body in PROFILE_RESOURCES.items()
        )
        harness.write_manifest("kubectl.yaml", list(peer_objects))
        harness.configure_stack(
            usageProfiles={"standard": {"clusters": ["hub"], "resources": PROFILE_RESOURCES}}
        )
        for step, commands in COMMANDS_BY_STEP.items():
            for side in (1, 0) if kubectl_first else (0, 1):
                yield step, side, harness.time_command(commands[side]).seconds
        yield "tenantry status", 0, harness.time_command("tenantry status").seconds
        yield from measure_watch(harness)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--namespaces", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print_heading("Namespaces", "Step", "Tenantry", "kubectl", "Ratio")
    for namespace_count in arguments.namespaces:
        print_comparison(partial(run_round, namespace_count), arguments.rounds, f"{namespace_count:,}")


if __name__ == "__main__":
    main()

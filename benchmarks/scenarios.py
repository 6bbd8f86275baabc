"""One scenario per component, for the lifecycle benchmark.

Each returns a function that configures the stack for a variant. Two variants differ in one object.
"""

from collections.abc import Callable
from hashlib import sha256

from benchmarks.harness import ROOT, Harness
from benchmarks.market import APIS_MANIFEST, build_network
from benchmarks.profiles import ORGANIZATION_LABEL, PROFILE_RESOURCES
from benchmarks.workload import OBJECTS_PER_TENANT, build_large_crd, build_tenants
from tenantry.kube.manifests.documents import parse_manifest

CHART = ROOT / "stacks/base/charts/web"
ConfigureVariant = Callable[[str], None]


def _create_on_both_clusters(harness: Harness, manifest_path: object) -> None:
    for context in ("hub", "peer"):
        harness.run_command(f"kubectl --context {context} create -f {manifest_path}")


def _create_namespaces(harness: Harness, size: int) -> list[str]:
    names = [f"t-{index}" for index in range(size)]
    bodies = [
        {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": {ORGANIZATION_LABEL: "x"}},
        }
        for name in names
    ]
    _create_on_both_clusters(harness, harness.write_manifest("namespaces.yaml", bodies))
    return names


def prepare_manifests(harness: Harness, size: int) -> ConfigureVariant:
    """Return the function that configures `harness` with `size` tenants, and a large CRD per ten."""
    objects = [
        *build_tenants("t", size * OBJECTS_PER_TENANT, workloads=True),
        *map(build_large_crd, range(size // 10 + 1)),
    ]

    def configure_variant(variant: str) -> None:
        objects[2]["data"]["edition"] = variant
        harness.configure_stack(
            manifests={"all": {"clusters": ["hub"], "files": [harness.write_manifest("all.yaml", objects)]}}
        )

    return configure_variant


def prepare_external_secrets(harness: Harness, size: int) -> ConfigureVariant:
    """Return the function that configures `harness` with the fake bundle and `size` large CRDs.

    A real bundle has about 20.
    """
    bundle = [
        body for body, _ in parse_manifest((ROOT / "stacks/dev/external-secrets.yaml").read_bytes(), "")
    ]
    bundle += map(build_large_crd, range(size))

    def configure_variant(variant: str) -> None:
        bundle[2]["metadata"]["labels"]["edition"] = variant
        digest = sha256(
            (harness.project / harness.write_manifest("bundle.yaml", bundle)).read_bytes()
        ).hexdigest()
        install_spec = {
            "bundle": {"path": "bundle.yaml", "sha256": digest},
            "legacyNamespace": "external-secrets",
        }
        harness.configure_stack(
            externalSecrets={
                "hub": install_spec | {"webhookUrl": "https://localhost:9", "expectWebhook": False}
            }
        )

    return configure_variant


def prepare_market(harness: Harness, size: int) -> ConfigureVariant:
    """Install the market's CRDs in `harness`, and return the function that configures `size` apps."""
    _create_on_both_clusters(harness, APIS_MANIFEST)

    def configure_variant(variant: str) -> None:
        spec = build_network(size)
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "a"},
            "data": {"a": variant},
        }
        spec["apps"]["app-0"]["objects"] = [config_map]
        harness.configure_stack(marketNetworks={"market": spec})

    return configure_variant


def prepare_apps(harness: Harness, size: int) -> ConfigureVariant:
    """Return the function that configures `harness` with one app on `size` targets."""
    app = {
        "chart": {"path": str(CHART)},
        "targets": [f"hub:p{index}" for index in range(size)],
    }
    return lambda variant: harness.configure_stack(
        apps={"web": app | {"answers": [{"project": "p0", "values": {"greeting": variant}}]}}
    )


def prepare_profiles(harness: Harness, size: int) -> ConfigureVariant:
    """Create 2 * `size` Namespaces in `harness`, and return the function that configures their profile."""
    _create_namespaces(harness, 2 * size)

    def configure_variant(variant: str) -> None:
        quota_annotation = f"resourcequota.appuio.io/compute.pods={ord(variant)}"
        harness.run_command(f"kubectl annotate --overwrite namespace t-0 {quota_annotation}")
        harness.configure_stack(
            usageProfiles={"standard": {"clusters": ["hub"], "resources": PROFILE_RESOURCES}}
        )

    return configure_variant


def prepare_edge(harness: Harness, size: int) -> ConfigureVariant:
    """Create `size` Namespaces in `harness`, and return the function that configures a node for each."""
    names = _create_namespaces(harness, size)

    def configure_variant(variant: str) -> None:
        def build_access_rules(name: str) -> list[object]:
            read_rules = [
                {"resource": resource, "namespace": name, "verbs": ["get", "list", "watch"]}
                for resource in ("configmaps", "pods")
            ]
            return [
                *read_rules,
                {"resource": "nodes/status", "names": [name + variant * (name == "t-0")], "verbs": ["patch"]},
            ]

        harness.configure_stack(
            edge={"hub": {"nodes": {name: {"access": build_access_rules(name)} for name in names}}}
        )

    return configure_variant


SCENARIOS = {
    "manifests": prepare_manifests,
    "external-secrets": prepare_external_secrets,
    "market": prepare_market,
    "apps": prepare_apps,
    "profiles": prepare_profiles,
    "edge": prepare_edge,
}

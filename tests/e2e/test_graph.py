"""The order of units on real API servers. On one cluster, resourceVersions follow the order of writes."""

import json

from tests.support.charts import build_hook, run_tenantry, write_chart
from tests.support.objects import (
    build_config_map,
    build_crd,
    build_deployment,
    build_namespace,
    build_object,
    build_quota,
    build_widget,
)
from tests.support.webhooks import build_webhook_objects

TOKEN_COUNT = 10


def build_app(project, key, namespace, templates, crds=(), **fields):
    files = {"templates/all.yaml": templates} | ({"crds/all.yaml": crds} if crds else {})
    write_chart(project.directory / key, files)
    return {
        "chart": {"path": key},
        "targets": [{"clusters": {}, "release": key, "namespace": namespace}],
        "timeout": 60,
    } | fields


def build_set(*objects, **fields):
    return {"clusters": {}, "objects": list(objects), "timeout": 60} | fields


def build_token(account, namespace):
    metadata = {"annotations": {"kubernetes.io/service-account.name": account}}
    return build_object(
        "v1", "Secret", account, namespace, metadata, type="kubernetes.io/service-account-token"
    )


def find_write(proxy, method, path_suffix):
    """Return the index of the first write with `method` whose path ends with `path_suffix`."""
    writes = enumerate(proxy.list_writes())
    return next(
        index
        for index, (other, url) in writes
        if other == method and url.partition("?")[0].endswith(path_suffix)
    )


def test_an_add_on_platform_installs_in_one_update_and_is_removed_in_one(project, proxy, hub, name):
    issuers, metrics = f"{name}-issuers", f"{name}-metrics"
    gated_widget = f'{{{{ if .Capabilities.APIVersions.Has "{metrics}.example.com/v1" }}}}\n'
    gated_widget += json.dumps(build_widget(metrics, "scrape", None)) + "\n{{ end }}"
    issuer_objects = [
        build_crd(issuers),
        build_widget(issuers, "own", None),
        *build_webhook_objects(name, name, group=issuers),
    ]
    apps = {
        "certificates": build_app(project, "certificates", name, [build_namespace(name), *issuer_objects]),
        "monitoring": build_app(
            project, "monitoring", metrics, [build_config_map("peer", name)], [build_crd(metrics)]
        ),
    }
    (project.directory / "certificates/templates/gated.yaml").write_text(gated_widget)
    project.configure_stack(
        apps=apps, manifests={"issuers": build_set(build_widget(issuers, "main", metrics))}
    )

    output = project.run_pulumi("up", "--yes")

    assert "manifests.issuers  hub       1 to create" in output
    assert "install hub/certificates" in output
    assert hub.get(f"widgets.{metrics}.example.com", "scrape", name)
    backend, widget = (
        hub.get("deployment", "webhook", name),
        hub.get(f"widgets.{issuers}.example.com", "main", metrics),
    )
    assert int(backend["metadata"]["resourceVersion"]) < int(widget["metadata"]["resourceVersion"])
    assert backend["status"]["availableReplicas"] == 1
    project.assert_no_changes()
    graph = run_tenantry(project, "graph")
    assert f'u0 -.->|"webhook ValidatingWebhookConfiguration {name}"| u2' in graph
    assert f'u1 -.->|"CRD widgets.{metrics}.example.com"| u0' in graph

    project.configure_stack()
    proxy.requests.clear()
    assert "orphan" not in project.up()
    assert find_write(proxy, "DELETE", "/widgets/main") < find_write(proxy, "DELETE", "/deployments/webhook")
    assert not hub.get("namespace", name) and not hub.get("namespace", metrics)
    assert not hub.get("crd", f"widgets.{issuers}.example.com")


def test_token_secrets_follow_their_service_accounts_within_and_across_units(project, hub, ns):
    accounts = [f"account-{index}" for index in range(TOKEN_COUNT)]
    objects = [
        body
        for account in accounts
        for body in (build_token(account, ns), build_object("v1", "ServiceAccount", account, ns))
    ]
    deployment = build_deployment("web", None, container={"envFrom": [{"secretRef": {"name": "chart"}}]})
    templates = [build_object("v1", "ServiceAccount", "chart"), deployment, build_hook("slow", "pre-install")]
    project.configure_stack(
        apps={"app": build_app(project, "app", ns, templates)},
        manifests={"tokens": build_set(*objects, build_token("chart", ns))},
    )

    project.up()

    for account in (*accounts, "chart"):
        assert hub.get("secret", account, ns)["data"]["token"]


def test_a_usage_profile_precedes_the_hooks_and_workloads_of_each_new_namespace(project, proxy, name):
    app = build_app(project, "app", name, [build_deployment("web", None), build_hook("init", "pre-install")])
    app |= {"targets": ["hub:a", "hub:b"], "namespaceLabels": {name: "x"}, "rollingUpdate": {"batchSize": 1}}
    profile = {"clusters": {}, "organizationLabel": name, "resources": {"compute": build_quota()}}
    project.configure_stack(apps={name: app}, usageProfiles={"standard": profile})

    project.up()

    paths = [
        f"{name}-{key}/{path}"
        for key in "ab"
        for path in ("resourcequotas/compute", "jobs/init", "deployments/web")
    ]
    indexes = [find_write(proxy, "PATCH", path) for path in paths]
    assert indexes == sorted(indexes)


def test_a_failure_stops_only_its_dependents_on_its_cluster_and_a_destroy_runs_in_reverse(
    project, proxy, hub, eu, name
):
    project.clusters["eu"] = {"context": "eu"}
    database = build_app(project, "db", name, [build_deployment("db", None, image="db:{{ .Values.tag }}")])
    manifests = {
        "schema": build_set(build_config_map("schema", name), dependsOn=["apps.db"]),
        "site": build_set(build_config_map("site", name), dependsOn=["schema"]),
        "other": build_set(build_config_map("other", name)),
    }
    broken_database = database | {"answers": [{"cluster": "eu", "values": {"tag": "broken"}}], "timeout": 8}
    project.configure_stack(apps={"db": broken_database}, manifests=manifests)

    output = project.up(fails=True)

    assert "manifests.site was stopped on eu, as apps.db failed." in output
    assert " done" not in output
    assert [bool(cluster.get("configmap", key, name)) for cluster in (hub, eu) for key in manifests] == [
        True,
        True,
        True,
        False,
        False,
        True,
    ]

    proxy.requests.clear()
    project.destroy()
    indexes = [
        find_write(proxy, "DELETE", path) for path in ("/site", "/schema", "/deployments/db", f"/{name}")
    ]
    assert indexes == sorted(indexes)
    assert not eu.get("namespace", name)


def test_a_cycle_fails_the_preview_and_a_diff_is_printed_once_for_all_clusters(project, hub, eu, name):
    project.clusters["eu"] = {"context": "eu"}
    app = build_app(project, "app", name, [build_config_map("chart", None)], dependsOn=["manifests.base"])
    project.configure_stack(
        apps={"web": app},
        manifests={"base": build_set(build_config_map(name, "default"), dependsOn=["apps.web"])},
    )
    assert "cycle: apps.web → manifests.base → apps.web" in project.preview(fails=True)

    project.configure_stack(
        apps={"web": app}, manifests={"base": build_set(build_config_map(name, "default"))}
    )
    plan_lines = [line.strip() for line in project.preview().partition("Diagnostics:")[2].splitlines()[2:]]
    assert [line.split(None, 1) for line in plan_lines[1:3]] == [
        ["apps.web", "eu, hub   4 to create"],
        ["manifests.base", "eu, hub   2 to create"],
    ]
    assert plan_lines.count(f"+ create ConfigMap {name}/chart") == 1
    assert plan_lines.count(f"+ create ConfigMap default/{name}") == 1


def test_a_resource_that_depends_on_a_component_waits_for_its_objects(project, hub, ns):
    project.declare_objects(build_deployment("web", ns))
    project.write_program(DEPENDENT_RESOURCE_PROGRAM.replace("NAMESPACE", ns))
    project.up()
    assert project.read_outputs()["available"] == "1"


DEPENDENT_RESOURCE_PROGRAM = """
import subprocess
import pulumi
from pulumi.dynamic import CreateResult, Resource, ResourceProvider
from components.fleet import Fleet
from components.manifests import Manifests, ManifestsArgs
from components.stack import read_stack

class Provider(ResourceProvider):
    def create(self, props):
        command = "kubectl --context hub -n NAMESPACE get deployment web -ojsonpath={..availableReplicas}"
        return CreateResult(subprocess.check_output(command.split(), text=True), {})

class Check(Resource):
    pass

stack = read_stack()
manifests = Manifests("manifests", ManifestsArgs(Fleet("fleet", stack.clusters), stack.manifests))
check = Check(Provider(), "check", {}, pulumi.ResourceOptions(depends_on=[manifests]))
pulumi.export("available", check.id)
"""


def test_a_failure_stops_neither_the_apps_in_a_shared_namespace_nor_an_unrelated_set(project, hub, name):
    project.configure_stack(manifests={"other": build_set(build_config_map(f"{name}-old", "default"))})
    project.up()
    apps = {
        "a": build_app(project, "a", name, [build_config_map("a", None)], dependsOn=["manifests.bad"]),
        "b": build_app(project, "b", name, [build_config_map("b", None)]),
    }
    manifests = {
        "bad": build_set(build_deployment(name, "default", image="web:broken"), timeout=2),
        "other": build_set(build_config_map(f"{name}-new", "default")),
    }
    project.configure_stack(apps=apps, manifests=manifests)

    assert "manifests.other was not pruned on hub, as manifests.bad failed" in project.up(fails=True)

    assert [bool(hub.get("configmap", key, name)) for key in apps] == [False, True]
    rows = json.loads(run_tenantry(project, "status", "--json"))["components"]
    assert {row["units"][0]: row["health"] for row in rows} == {
        "apps.a": "halted",
        "apps.b": "healthy",
        "manifests.bad": "halted",
        "manifests.other": "healthy",
    }
    assert f"an earlier run has left ConfigMap default/{name}-old" in project.up(
        TENANTRY_ONLY="manifests.other"
    )
    project.destroy()
    assert not hub.get("configmap", f"{name}-old")

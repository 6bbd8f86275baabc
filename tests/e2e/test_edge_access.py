"""Granting and revoking edge node access, with a running gateway and a real API server."""

import asyncio
import json

from tenantry import pki
from tests.e2e.test_edge_gateway import build_access_rule
from tests.support.drivers import Kubectl
from tests.support.edge_drivers import read_next_event, run_gateway
from tests.support.objects import build_config_map, build_object, wait_until

CONFIG_MAPS_PATH = "/api/v1/namespaces/default/configmaps"


def configure_edge(project, cluster, nodes, skip=False, **overrides):
    project.clusters = {"eu": {"context": cluster.context, "skip": skip}}
    groups = {"readers": {"access": [build_access_rule("configmaps", "default", ["get", "list", "watch"])]}}
    project.configure_stack(
        edge={"eu": {"nodes": nodes, "groups": groups, "writeFilesTo": "edge", **overrides}}
    )


def test_grants_are_previewed_awaited_and_revoked_and_persist_across_a_restart(project, sandbox, new_cluster):
    reader_spec = {"groups": ["readers"]}
    writer_spec = reader_spec | {"access": [build_access_rule("deployments", "default", ["write"])]}
    configure_edge(project, new_cluster, {"a": writer_spec, "b": reader_spec, "c": reader_spec})
    output = project.up()
    assert "nodes b, c (new)\n      + grant get, list, watch configmaps in default\n" in output
    assert "+ grant create, update, patch, delete deployments.apps in default" in output
    assert "PRIVATE KEY" not in output + project.read_state_files()
    issued_kubeconfig = project.read_outputs("--show-secrets")["edge"]["eu"]["nodes"]["a"]["kubeconfig"]
    assert issued_kubeconfig == (project.directory / "edge/nodes/a.kubeconfig").read_text()

    gateway_kubectl = Kubectl(
        "edge-gateway", project.env | {"KUBECONFIG": str(project.directory / "edge/gateway/kubeconfig")}
    )
    gateway_kubectl("get", "configmaps")
    for forbidden_command in (
        "get configmaps -A",
        "get secrets",
        "create configmap a",
        "get configmaps --as system:node:z",
    ):
        assert "forbidden" in gateway_kubectl.run(*forbidden_command.split()).stderr
    assert (
        "forbidden"
        in gateway_kubectl.run("get", "pods", "--as=system:node:a", "--as-group=system:masters").stderr
    )

    async def run_scenario(gateway):
        async with (
            gateway.create_session("a") as session_a,
            gateway.create_session("b") as session_b,
            gateway.create_session("c") as session_c,
        ):
            retained_watch, revoked_watch, removed_node_watch = watches = [
                await session.get(f"{CONFIG_MAPS_PATH}?watch=1&labelSelector=x")
                for session in (session_a, session_b, session_c)
            ]
            assert gateway.read_metric("upstream_watches") == 1
            new_cluster.create(build_config_map("before", "default", {"labels": {"x": ""}}))
            assert [(await read_next_event(watch))["type"] for watch in watches] == ["ADDED"] * 3

            for index in range(200):
                watches.append(await session_c.get(f"{CONFIG_MAPS_PATH}?watch=1&labelSelector=y={index}"))
            configure_edge(project, new_cluster, {"a": writer_spec, "b": {}})
            output = project.up()
            assert "node b\n      - revoke get, list, watch configmaps in default" in output
            assert "node c (removed, and locked out)" in output
            assert [
                (await read_next_event(watch))["object"]["code"]
                for watch in (revoked_watch, removed_node_watch)
            ] == [
                403,
                403,
            ]
            wait_until(lambda: gateway.read_metric("listeners") == 1, 8)
            assert (await session_c.get("/version")).status == 403
            assert not (project.directory / "edge/nodes/c.kubeconfig").exists()

            sandbox.pause_cluster(new_cluster.context)
            assert (await session_a.get(CONFIG_MAPS_PATH)).status == 503
            wait_until(lambda: gateway.read_metric("healthy") == 0)
            sandbox.resume_cluster(new_cluster.context)
            new_cluster("delete", "configmap", "before")
            new_cluster.create(build_config_map("after", "default", {"labels": {"x": ""}}))
            assert [(await read_next_event(retained_watch))["type"] for _ in range(2)] == ["DELETED", "ADDED"]

            # Adding a node with the same name does not make the removed node's certificate valid again.
            configure_edge(project, new_cluster, {"a": writer_spec, "c": reader_spec})
            project.up()
            assert (await session_c.get(CONFIG_MAPS_PATH)).status == 403
            (project.directory / "c.kubeconfig").unlink()
            assert gateway.create_kubectl("c").get("configmap", "after")

            ca_file = project.directory / "edge/gateway/ca.crt"
            original_ca = ca_file.read_text()
            ca_file.write_text(pki.create_authority("another", pki.YEAR).cert)
            wait_until(lambda: gateway.create_kubectl("c").run("get", "--raw=/version").returncode, 20)
            ca_file.write_text(original_ca)

    with run_gateway(project, "--files=edge/gateway") as gateway:
        asyncio.run(run_scenario(gateway))
    configure_edge(project, new_cluster, {"a": writer_spec, "new": reader_spec}, skip=True)
    project.assert_no_changes()
    assert sorted(file.stem for file in project.directory.glob("edge/nodes/*")) == ["a", "c"]

    rbac_group = "rbac.authorization.k8s.io"
    view_role_ref = {"apiGroup": rbac_group, "kind": "ClusterRole", "name": "view"}
    subjects = [{"kind": "User", "name": "system:node:c"}]
    new_cluster.create(
        build_object(
            f"{rbac_group}/v1", "RoleBinding", "theirs", "default", roleRef=view_role_ref, subjects=subjects
        )
    )
    configure_edge(project, new_cluster, {"a": writer_spec, "c": {}}, timeout=1)
    assert (
        'system:node:c may still get configmaps in default (RBAC: allowed by RoleBinding "theirs'
        in project.up(fails=True)
    )

    project.destroy()
    assert "tenantry:" not in json.dumps(
        new_cluster("get", "roles,rolebindings,clusterroles,clusterrolebindings", "-Aoname")
    )
    assert not [file for file in (project.directory / "edge").rglob("*") if file.is_file()]

"""The gateway's HTTP and WebSocket handlers against a real API server. No real edgecore runs."""

import asyncio
import json
import ssl
import subprocess

import aiohttp
import kubernetes
import pytest

from tests.support.drivers import Project
from tests.support.edge_drivers import encode_base64, read_next_event, run_gateway
from tests.support.objects import (
    build_config_map,
    build_deployment,
    build_namespace,
    build_object,
    wait_until,
)

pytestmark = pytest.mark.xdist_group("edge")
ALL_VERBS = ["get", "list", "watch", "write"]
CONFIG_MAPS_PATH, CONFIG_MAPS_KEY = "/api/v1/namespaces/edge-a/configmaps", "/core/v1/configmaps/edge-a"


def build_access_rule(resource, namespace=None, verbs=ALL_VERBS, **extra_fields):
    return {
        "resource": resource,
        "verbs": verbs,
        **({"namespace": namespace} if namespace else {}),
        **extra_fields,
    }


@pytest.fixture(scope="module")
def gateway(env, hub, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("edge") / "project", env)
    hub.create(
        build_namespace("edge-a"),
        build_namespace("edge-b"),
        build_config_map("private", "edge-b"),
        build_config_map("shared", "edge-b"),
    )
    node_a_rules = [
        build_access_rule(resource, "edge-a")
        for resource in ("configmaps", "deployments", "deployments/status", "deployments/scale")
    ]
    node_a_rules += [
        build_access_rule("configmaps", "edge-b", ["get", "watch"], names=["shared"]),
        build_access_rule("namespaces", verbs=["watch"]),
    ]
    node_a_rules += [
        build_access_rule("gadgets.missing.example.com", "edge-a"),
        build_access_rule("endpoints", "edge-a"),
        build_access_rule("endpointslices"),
    ]
    nodes = {
        "a": {"access": node_a_rules},
        "b": {"access": [build_access_rule("configmaps", "edge-b"), build_access_rule("secrets", "edge-b")]},
    }
    project.configure_stack(edge={"hub": {"nodes": nodes, "writeFilesTo": "edge"}})
    project.up(*project.enable_policies())
    with run_gateway(project, "--max-watches=20") as gateway:
        yield gateway
    project.destroy()  # a cluster has one gateway ClusterRole, which later tests on the hub create again


def run_in_event_loop(test):
    def run_test(gateway, hub, name):
        asyncio.run(test(gateway, hub, name))

    return run_test


def test_kubectl_works_through_the_gateway(gateway, name):
    node_kubectl = gateway.create_kubectl("a")
    command = ["kubectl", "get", "configmaps", "-n", "edge-a", "-l", name, "--watch", "--output-watch-events"]
    node_kubectl.create(build_config_map(name, "edge-a", {"labels": {name: ""}}))
    with subprocess.Popen(command, env=node_kubectl.env, stdout=subprocess.PIPE, text=True) as watch:
        try:
            lines = (line.split()[:2] for line in watch.stdout if not line.startswith("EVENT"))
            assert next(lines) == ["ADDED", name]
            node_kubectl.patch_object("configmap", name, {"data": {"key": "new"}}, "edge-a")
            assert node_kubectl.get("configmap", name, "edge-a")["data"] == {"key": "new"}
            node_kubectl("apply", "-f", "-", stdin=json.dumps(build_config_map(name, "edge-a", more="x")))
            node_kubectl("delete", "configmap", name, "-n", "edge-a")
            assert [next(lines)[0] for _ in range(3)] == ["MODIFIED", "MODIFIED", "DELETED"]
        finally:
            watch.kill()


def test_the_python_client_works_through_the_gateway(gateway, name):
    api = kubernetes.client.CoreV1Api(
        kubernetes.config.new_client_from_config(str(gateway.ensure_kubeconfig("a")))
    )
    resource_version = api.list_namespaced_config_map("edge-a").metadata.resource_version
    api.create_namespaced_config_map("edge-a", build_config_map(name, "edge-a"))
    api.patch_namespaced_config_map(name, "edge-a", {"data": {"key": "new"}})
    assert api.read_namespaced_config_map(name, "edge-a").data == {"key": "new"}
    events = kubernetes.watch.Watch().stream(
        api.list_namespaced_config_map, "edge-a", resource_version=resource_version, timeout_seconds=20
    )
    while next(events)["object"].data != {"key": "new"}:
        pass
    api.delete_namespaced_config_map(name, "edge-a")
    assert next(events)["type"] == "DELETED"
    events.close()


@run_in_event_loop
async def test_a_node_cannot_access_objects_granted_only_to_another_node(gateway, hub, name):
    node_b_path = "/api/v1/namespaces/edge-b/configmaps"
    spoofed_headers = {
        "Impersonate-User": "system:node:b",
        "X-Remote-User": "system:node:b",
        "Authorization": "Bearer b",
    }
    paths = [
        node_b_path,
        f"{node_b_path}/private",
        "/api/v1/namespaces/edge-b/secrets",
        "/api/v1/watch/namespaces/edge-b/configmaps",
    ]
    paths += [f"{node_b_path}?watch={value}" for value in ("true", "1", "")]
    paths += [f"{node_b_path}?watch=1&fieldSelector=metadata.name{term}" for term in ("=private", "!=shared")]
    paths += ["/api/v1/configmaps?watch=1&fieldSelector=metadata.namespace=edge-b"]
    async with (
        gateway.create_session("b") as session_b,
        gateway.create_session("a") as session_a,
        gateway.connect_node("a", claimed_name="b") as node,
    ):
        node_b_watch = await session_b.get(f"{node_b_path}?watch=1")  # populates the gateway's watch cache
        assert node_b_watch.status == 200
        for path in paths:
            async with session_a.get(path, headers=spoofed_headers) as reply:
                assert (reply.status, (await reply.json())["reason"]) == (403, "Forbidden"), path
        for verb, key in (
            ("get", "/private"),
            ("list", ""),
            ("watch", ""),
            ("watch", "/private"),
            ("delete", "/shared"),
        ):
            reply = await node.send_application(verb, f"/core/v1/configmaps/edge-b{key}")
            assert (reply["Status"], reply["Error"]["ErrStatus"]["code"], reply["Nodename"]) == (
                "Rejected",
                403,
                "a",
            )
        sync_reply = await node.exchange_messages(
            {"1": node.build_application("watch", "/core/v1/secrets/edge-b")}, "node/b/watchapp/sync"
        )
        assert sync_reply["content"]["1"]["Status"] == "Rejected"

        # A watch that is approved for one name receives events only for that object.
        assert (await node.send_application("watch", "/core/v1/configmaps/edge-b/shared"))[
            "Status"
        ] == "Approved"
        single_name_watch = await session_a.get(f"{node_b_path}?watch=1&fieldSelector=metadata.name=shared")
        for config_map_name in ("private", "shared"):
            hub.patch_object("configmap", config_map_name, {"data": {"key": name}}, "edge-b")
        assert await node.receive_event_summaries(2) == ["insert shared", "update shared"]
        assert [
            (await read_next_event(single_name_watch))["object"]["metadata"]["name"] for _ in range(2)
        ] == ["shared"] * 2

    anonymous_tls_context = ssl.create_default_context(
        cafile=gateway.project.directory / "edge/gateway/ca.crt"
    )
    async with aiohttp.ClientSession() as session:
        with pytest.raises(aiohttp.ClientError):
            await session.get(f"{gateway.url}/version", ssl=anonymous_tls_context)


@run_in_event_loop
async def test_websocket_messages_support_all_verbs_subresources_and_pass_through_paths(gateway, hub, name):
    key, create_options = "/apps/v1/deployments/edge-a", {"kind": "CreateOptions", "fieldManager": "edge"}
    async with gateway.connect_node("a") as node:

        async def send_and_assert_approved(*arguments, **extra_fields):
            reply = await node.send_application(*arguments, **extra_fields)
            assert (reply["Status"], reply["Reason"], reply["Error"]) == (
                "Approved",
                "",
                {"ErrStatus": {"metadata": {}}},
            )
            return reply["body"] and json.loads(reply["body"])

        await node.send_message("ping", "node", "keepalive", "resource")
        created = await send_and_assert_approved(
            "create", f"{key}/null", create_options, build_deployment(name, "edge-a", replicas=0, paused=True)
        )
        assert created["metadata"]["managedFields"][0]["manager"] == "edge"
        body = build_deployment(name, "edge-a", replicas=0, paused=True, minReadySeconds=3)
        assert (await send_and_assert_approved("update", f"{key}/{name}", {}, body))["spec"][
            "minReadySeconds"
        ] == 3
        status_body = body | {"status": {"collisionCount": 7}}
        assert (await send_and_assert_approved("updatestatus", f"{key}/{name}", {}, status_body))["status"][
            "collisionCount"
        ] == 7
        patch = {
            "name": name,
            "PatchType": "application/merge-patch+json",
            "Data": encode_base64({"spec": {"replicas": 1}}),
        }
        scale = await send_and_assert_approved(
            "patch", f"{key}/ignored", patch | {"Options": {"dryRun": ["All"]}, "Subresources": ["scale"]}
        )
        assert (scale["kind"], scale["spec"]) == ("Scale", {"replicas": 1})
        assert (await send_and_assert_approved("get", f"{key}/{name}", Subresource="scale"))["spec"] == {}
        (listed,) = (
            await send_and_assert_approved(
                "list", key, {"fieldSelector": f"metadata.name={name}", "watch": True}
            )
        )["items"]
        assert listed["kind"] == "Deployment"
        assert (await node.send_application("delete", key))["Error"]["ErrStatus"]["code"] == 400
        assert (
            await send_and_assert_approved("delete", f"{key}/{name}", {"propagationPolicy": "Background"})
            is None
        )
        assert (await node.send_application("get", f"{key}/{name}"))["Error"]["ErrStatus"][
            "reason"
        ] == "NotFound"

        assert "gitVersion" in await send_and_assert_approved("get", "/version/")
        assert (await node.send_application("get", "/healthz"))["body"] == b"ok"
        rejected_reply = await node.send_application("get", "/apis/missing.example.com/v1")
        assert (rejected_reply["Status"], rejected_reply["RespBody"]) == ("Rejected", None)


@run_in_event_loop
async def test_an_invalid_request_is_rejected_without_closing_the_connection(gateway, hub, name):
    async with gateway.connect_node("a") as node, gateway.create_session("a") as session:
        for frame in ("{", "[]", '{"header": 1}'):
            await node.socket.send_str(frame)
            assert (await node.socket.receive_json(timeout=5))["content"]["Status"] == "Rejected"
        for content in (None, 1, {"Key": 1}, {"Verb": "get", "Option": "!"}):
            assert (await node.exchange_messages(content))["content"]["Error"]["ErrStatus"]["code"] == 400
        for verb, key, option, expected_code in (
            ("watch", CONFIG_MAPS_KEY, b"{", 400),
            ("watch", CONFIG_MAPS_KEY, {"labelSelector": "a b"}, 400),
            ("list", CONFIG_MAPS_KEY, {"labelSelector": "-a=b"}, 400),
            ("watch", CONFIG_MAPS_KEY, {"fieldSelector": "data.key=b"}, 400),
            ("watch", "/missing.example.com/v1/gadgets/edge-a", {}, 404),
            ("get", "/core/v1/watch/null/secrets", {}, 400),
            ("get", f"{CONFIG_MAPS_KEY}/..", {}, 400),
            *(
                ("watch", f"/core/{api_version}/configmaps/edge-a", {}, 400)
                for api_version in ("v1?", "%761", "v1\n")
            ),
            ("delete", f"{CONFIG_MAPS_KEY}/a", b'{"a":' * 300 + b"1" + b"}" * 300, 400),
        ):
            assert (await node.send_application(verb, key, option))["Error"]["ErrStatus"][
                "code"
            ] == expected_code, (
                verb,
                key,
                option,
            )
        async with session.get(f"{CONFIG_MAPS_PATH}?watch=1&fieldSelector=data.key=b") as reply:
            assert "data.key" in (await reply.json())["message"]
        async with session.post(CONFIG_MAPS_PATH, data=b" " * (6 << 20)) as reply:
            assert reply.status == 413
        wait_until(lambda: gateway.read_metric("listeners") == 0)
        replies = [
            await node.send_application("watch", f"{CONFIG_MAPS_KEY}/{name}-{index}") for index in range(21)
        ]
        assert [reply["Error"]["ErrStatus"].get("code") for reply in replies] == [None] * 20 + [429]


@run_in_event_loop
async def test_websocket_watches_support_sync_selectors_acks_and_reconnection(gateway, hub, name):
    def set_label(index, value):
        hub("label", "configmap", f"{name}-{index}", "-n", "edge-a", f"{name}={value}", "--overwrite")

    hub.create(
        *(
            build_config_map(f"{name}-{index}", "edge-a", {"labels": {name: str(index)}})
            for index in (1, 2, 3)
        )
    )
    async with gateway.connect_node("a") as node:
        watches_by_id = {
            watch_id: node.build_application(
                "watch", CONFIG_MAPS_KEY, {"labelSelector": f"{name}={watch_id}"}, ID=watch_id
            )
            for watch_id in "123"
        }

        async def sync_watches(*watch_ids):
            reply = await node.exchange_messages(
                {watch_id: watches_by_id[watch_id] for watch_id in watch_ids}, "watchapp/sync"
            )
            assert (reply["route"]["resource"], reply["content"]) == ("watchapp/sync", {})

        await sync_watches("1", "2")
        assert sorted(await node.receive_event_summaries(2)) == [f"insert {name}-1", f"insert {name}-2"]
        await sync_watches("1", "3")
        assert await node.receive_event_summaries() == [f"insert {name}-3"]
        hub("annotate", "configmap", f"{name}-2", "-n", "edge-a", "seen=no")
        set_label(1, 3)  # moving between two of the node's watches sends no delete event
        set_label(3, 9)
        assert await node.receive_event_summaries() == [f"insert {name}-1"]
        unacked_event = await node.receive_event(ack=False)
        assert unacked_event["route"] == {
            "source": "dynamiccontroller",
            "group": "resource",
            "operation": "delete",
            "resource": f"edge-a/configmap/{name}-3",
        }
        assert unacked_event["content"]["metadata"]["labels"][name] == "3"
        assert (await node.receive_event())["header"]["msg_id"] == unacked_event["header"]["msg_id"]

        # The node stops reading from this connection and opens a new one.
        set_label(1, 9)
        set_label(2, 1)
        async with gateway.connect_node("a") as node:
            assert sorted(await node.receive_event_summaries(2)) == [f"delete {name}-1", f"update {name}-2"]
            await node.socket.close(code=1011)
    wait_until(lambda: gateway.read_metric("sockets") == 0)
    set_label(2, 9)
    async with gateway.connect_node("a") as node:
        assert await node.receive_event_summaries() == [f"delete {name}-2"]
        await sync_watches()
        assert gateway.read_metric("listeners") == 0
        assert (await node.send_application("watch", f"/core/v1/namespaces/null/{name}"))[
            "Status"
        ] == "Approved"
        hub.create(build_namespace(name))
        assert (await node.receive_event())["route"]["resource"] == f"null/namespace/{name}"


@run_in_event_loop
async def test_a_watch_delivers_events_that_occur_between_the_list_and_its_start(gateway, hub, name):
    path = f"/apis/apps/v1/namespaces/edge-a/deployments?labelSelector={name}"
    bodies = [build_deployment(f"{name}-{index}", "edge-a", replicas=0) for index in range(3)]
    for body in bodies:
        body["metadata"]["labels"] = {name: ""}
    hub.create(*bodies[:2])
    async with gateway.create_session("a") as session:
        resource_version = (await (await session.get(path)).json())["metadata"]["resourceVersion"]
        hub("delete", "deployment", f"{name}-0", "-n", "edge-a")
        hub.create(bodies[2])
        watch, received_events = await session.get(f"{path}&watch=1&resourceVersion={resource_version}"), []
        while ("ADDED", "2") not in received_events:
            event = await read_next_event(watch)
            received_events += [(event["type"], event["object"]["metadata"]["name"][-1])] * (
                event["type"] != "MODIFIED"
            )
        assert received_events == [("DELETED", "0"), ("ADDED", "2")]

        streaming_list = await session.get(f"{path}&watch=1&sendInitialEvents=true&allowWatchBookmarks=true")
        assert [(await read_next_event(streaming_list))["type"] for _ in range(3)] == [
            "ADDED",
            "ADDED",
            "BOOKMARK",
        ]


@run_in_event_loop
async def test_filters_apply_to_replies_and_events(gateway, hub, name):
    group_label, topology_annotations = (
        "apps.kubeedge.io/belonging-to",
        {"apps.kubeedge.io/service-topology": "range-nodegroup"},
    )
    group_by_node = {"a": "x", f"{name}-near": "x", f"{name}-far": "z"}
    endpoint_nodes = [*group_by_node, "gone", None]
    endpoints = [
        {"addresses": [f"192.0.2.{index}"]} | ({"nodeName": node} if node else {})
        for index, node in enumerate(endpoint_nodes, 1)
    ]
    ports = [{"name": "https", "port": 6443}]

    def build_endpoint_slice(name, namespace):
        labels = {"labels": {"kubernetes.io/service-name": name, "test": "edge"}}
        return build_object(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            name,
            namespace,
            labels,
            addressType="IPv4",
            endpoints=endpoints,
            ports=ports,
        )

    def list_node_names(endpoint_slice):
        return [endpoint["nodeName"] for endpoint in endpoint_slice["endpoints"]]

    hub.create(
        *(
            build_object(
                "v1", "Node", node, metadata={"labels": {group_label: value}}, spec={"unschedulable": True}
            )
            for node, value in group_by_node.items()
        ),
        build_object(
            "v1",
            "Service",
            name,
            "edge-a",
            {"annotations": topology_annotations},
            spec={"ports": [{"port": 1}]},
        ),
        build_endpoint_slice(name, "edge-a"),
        build_endpoint_slice("other", "edge-a"),
        build_endpoint_slice("kubernetes", "default"),
    )
    try:
        items = json.loads(
            gateway.create_kubectl("a")("get", "endpointslices", "-A", "-l", "test=edge", "-ojson")
        )["items"]
        slices_by_name = {item["metadata"]["name"]: item for item in items}
        assert list_node_names(slices_by_name[name]) == ["a", f"{name}-near"]
        assert (len(slices_by_name["other"]["endpoints"]), slices_by_name["other"]["ports"][0]["port"]) == (
            5,
            6443,
        )
        api_server_slice = slices_by_name["kubernetes"]
        assert (
            [endpoint["addresses"] for endpoint in api_server_slice["endpoints"]],
            api_server_slice["ports"][0]["port"],
        ) == (
            [["127.0.0.1"]],
            10550,
        )
        async with gateway.connect_node("a") as node:
            key = f"/discovery.k8s.io/v1/endpointslices/edge-a/{name}"
            assert list_node_names(json.loads((await node.send_application("get", key))["body"])) == [
                "a",
                f"{name}-near",
            ]
            await node.send_application("watch", key)
            assert list_node_names((await node.receive_event())["content"]) == ["a", f"{name}-near"]
            hub("label", "node", f"{name}-far", f"{group_label}=x", "--overwrite")
            assert list_node_names((await node.receive_event())["content"]) == list(group_by_node)
        async with gateway.create_session("a") as session:
            path = f"/apis/discovery.k8s.io/v1/endpointslices?fieldSelector=metadata.name={name}"
            resource_version = (await (await session.get(path)).json())["metadata"]["resourceVersion"]
            hub("annotate", "service", name, "-n", "edge-a", "apps.kubeedge.io/service-topology-")
            event = await read_next_event(
                await session.get(f"{path}&watch=1&resourceVersion={resource_version}")
            )
            assert len(event["object"]["endpoints"]) == 5
    finally:
        hub("delete", "node", *group_by_node)


@run_in_event_loop
async def test_a_slow_watcher_is_disconnected_and_delays_no_other(gateway, hub, name):
    path, update_count = f"{CONFIG_MAPS_PATH}?watch=1&fieldSelector=metadata.name={name}", 30
    hub.create(build_config_map(name, "edge-a"))
    async with gateway.create_session("a") as session:
        slow_watch, fast_watch = await session.get(path), await session.get(path, read_bufsize=4 << 20)
        await read_next_event(fast_watch)
        for index in range(update_count):
            patch, headers = (
                {"data": {"key": f"{index:03}" * 300_000}},
                {"Content-Type": "application/merge-patch+json"},
            )
            await (
                await session.patch(f"{CONFIG_MAPS_PATH}/{name}", data=json.dumps(patch), headers=headers)
            ).read()
            assert (await read_next_event(fast_watch))["object"]["data"] == patch["data"]
        assert gateway.read_metric("cut_offs_total") == 1
        with pytest.raises(aiohttp.ClientError):
            await slow_watch.read()
    hub("delete", "configmap", name, "-n", "edge-a")

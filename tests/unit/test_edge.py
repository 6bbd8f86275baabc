import json
from base64 import b64decode, b64encode
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.edge.access import build_grants
from components.edge.certificates import EdgeCertificates, renew_certificates
from components.edge.roles import build_gateway_grants, build_rbac_objects
from components.edge.spec import AccessSpec
from tenantry import pki
from tenantry.edge import messages
from tenantry.edge.application import Application
from tenantry.edge.errors import build_status_error
from tenantry.edge.events import Snapshot, WatchEvent, get_object_key
from tenantry.edge.filters import filter_by_node_group
from tenantry.edge.grants import Grant
from tenantry.edge.limits import NodeLimiter, NodeLimits
from tenantry.edge.node import NodeIdentity
from tenantry.edge.request_target import RequestTarget, is_pass_through
from tenantry.edge.watch_cache import Listener, WatchCache
from tenantry.edge.watch_filter import WatchFilter
from tenantry.errors import TenantryError
from tenantry.kube.client.http import ApiError
from tenantry.kube.model.objects import NAMESPACES, PODS, ApiResource
from tests.support.objects import build_deployment, build_object
from tests.unit.test_stack import build_stack_spec

ENDPOINTS_FIELDS = ("", "v1", "endpoints", "", "")
NODE = NodeIdentity("a", "1")


@pytest.mark.parametrize(
    ("key", "expected_fields"),
    [
        ("/core/v1/pods/default/pod-foo", ("", "v1", "pods", "default", "pod-foo")),
        ("/apps/v1/deployments/default/web/extra", ("apps", "v1", "deployments", "default", "web")),
        *((f"/core/v1/endpoints{suffix}", ENDPOINTS_FIELDS) for suffix in ("", "/", "/null/null")),
        ("/core/v1/endpoints/default", ("", "v1", "endpoints", "default", "")),
        *((key, ("",) * 5) for key in ("/", "abc", "///////", "core/v1/pods")),
    ],
)
def test_a_key_is_parsed_into_a_request_target(key, expected_fields):
    assert RequestTarget.from_key(key) == (*expected_fields, "")


@settings(derandomize=True, max_examples=300)
@given(
    st.lists(
        st.sampled_from(["", "a", "a b", "..", "a/b", "%2F", "?watch=1", "namespaces", "watch", "status"]),
        min_size=6,
        max_size=6,
    )
)
def test_a_target_path_is_never_parsed_as_a_watch(parts):
    try:
        url = RequestTarget(*parts).path
    except ApiError as error:
        assert error.code == 400
    else:
        assert "?" not in url and "/../" not in url
        assert RequestTarget.from_path(url)[1] is False


@pytest.mark.parametrize(
    ("verb", "key", "expected"),
    [
        *(
            ("get", key, True)
            for key in ("/version/", "/api/v1", "/apis/discovery.k8s.io/v1", "/openapi/v2", "/readyz")
        ),
        ("post", "/version", False),
        ("put", "/healthz", False),
        ("patch", "/livez", False),
        ("delete", "/readyz", False),
        ("get", "/api/v1/namespaces/kube-system/pods", False),
        ("get", "/apis/../api", False),
    ],
)
def test_only_gets_of_non_resource_paths_pass_through(verb, key, expected):
    assert is_pass_through(key, verb) == expected


def test_application_ids_are_stable():
    key = "group/version/resource/namespaces/name"
    first = Application("test-node-one", key, "GET", subresource="pod")
    second = Application("test-node-two", key, "POST", b'{"foo":"bar"}', b'{"baz":"qux"}', "pod")
    assert first.id == "540da067754af58ba6059fce1179cb7908a5216617ea771cae5fb19d14922ecf"
    assert second.id == "5c94e043db0b21582e7c7586983d12212ba8c0625717e4664ca4e1e9271905e0"
    assert replace(first, explicit_id="kept").id == "kept"


def build_application(verb="watch", option=b"{}", body=b""):
    fields = {
        "KEY": "/apps/v1/deployments/shop",
        "verb": verb,
        "Nodename": "other",
        "ReqBody": b64encode(body).decode(),
    }
    return Application.from_content(fields | {"Option": b64encode(option).decode(), "RespBody": None}, "a")


def test_an_application_decodes_its_option_and_request_body():
    assert (
        str(
            build_application(option=b'{"labelSelector": "a=b", "fieldSelector": "c=d"}').build_watch_filter()
        )
        == "a=b;c=d"
    )
    assert (
        str(build_application().build_watch_filter())
        == str(build_application(option=b"").build_watch_filter())
        == ";"
    )
    request = build_application(
        "update", body=json.dumps(build_deployment("web", "shop")).encode()
    ).build_request()
    assert (request.method, request.path) == ("PUT", "/apis/apps/v1/namespaces/shop/deployments/web")
    assert str(build_application()) == "watch /apps/v1/deployments/shop from a (InProcessing)"
    for invalid_call, expected_message in (
        (build_application(option=b"{").build_watch_filter, "Option is not valid JSON"),
        (build_application("create", body=b"{").build_request, "ReqBody is not valid JSON"),
        (build_application("INVALID").build_request, "unsupported Application Verb type"),
    ):
        with pytest.raises(ApiError, match=expected_message):
            invalid_call()


def test_a_response_has_the_status_body_and_error_of_its_result():
    def summarize_response(result):
        response = build_application().build_response(result)
        return (
            response["Status"],
            response["Reason"],
            response["RespBody"] and b64decode(response["RespBody"]),
            response["Error"]["ErrStatus"].get("reason"),
        )

    assert summarize_response(None) == ("Approved", "", None, None)
    assert summarize_response(b"content") == ("Approved", "", b"content", None)
    assert summarize_response(build_status_error(404, "gone")) == ("Rejected", "gone", None, "NotFound")
    assert summarize_response(ApiError(500, b"[-]etcd failed")) == (
        "Rejected",
        "HTTP 500 [-]etcd failed",
        None,
        "InternalError",
    )
    assert build_application().build_response(None)["Timestamp"] == "0001-01-01T00:00:00Z"


def build_pod(name, version=1, uid="u", **labels):
    metadata = {"labels": labels, "resourceVersion": str(version), "uid": uid}
    return build_object("v1", "Pod", name, "shop", metadata, spec={"nodeName": "a"})


@pytest.mark.parametrize(
    ("namespace", "label_selector", "field_selector", "expected_count"),
    [
        ("", "", "", 2),
        ("shop", "", "spec.nodeName=a,spec.hostNetwork=false", 2),
        ("blog", "", "", 0),
        ("", "app=nginx", "metadata.name==one", 1),
        ("", "app=nginx", "metadata.name=two", 0),
        ("", "app notin (nginx)", r"metadata.name!=a\,b", 1),
    ],
)
def test_a_new_listener_gets_the_cached_objects_that_match(
    namespace, label_selector, field_selector, expected_count
):
    cache, events = WatchCache(None, PODS, ""), []
    cache.objects = {
        get_object_key(cached_pod): cached_pod
        for cached_pod in (build_pod("one", app="nginx"), build_pod("two"))
    }
    watch_filter = WatchFilter.from_selectors(
        RequestTarget(namespace=namespace), label_selector, field_selector
    )
    cache.attach_listener(
        Listener(NODE, watch_filter, lambda batch, _: events.extend(batch), None), Snapshot({}, 0)
    )
    assert [event.type for event in events] == ["ADDED"] * expected_count
    assert not watch_filter.matches_object({"kind": "Pod"})


def test_a_relist_detects_a_recreated_object_by_uid():
    old, new = (
        [build_pod("same"), build_pod("edited"), build_pod("remade")],
        [build_pod("same"), build_pod("edited", 8), build_pod("remade", 7, "v")],
    )
    transitions = Snapshot({get_object_key(pod): pod for pod in old}, 5).compute_transitions(
        {get_object_key(pod): pod for pod in new}
    )
    events = [transition.to_event(bool) for transition in transitions]
    assert [
        (event.type, event.obj["metadata"]["name"], event.obj["metadata"]["resourceVersion"])
        for event in events
    ] == [
        ("DELETED", "remade", "5"),
        ("ADDED", "remade", "7"),
        ("MODIFIED", "edited", "8"),
    ]


def test_only_the_latest_event_of_an_object_is_retransmitted_at_most_four_times(monkeypatch):
    monkeypatch.setattr(messages, "RETRANSMIT_INTERVAL_SECONDS", 0)
    queue = messages.RetransmitQueue()
    for version in (1, 2):
        queue.add_event(WatchEvent("MODIFIED", build_pod("a", version)))
    retransmitted = [json.loads(message) for _ in range(9) for message in queue.list_due_messages()]
    assert [message["header"]["resourceversion"] for message in retransmitted] == ["2"] * 4
    queue.add_event(deleted := WatchEvent("DELETED", build_pod("b")))
    assert len([message for _ in range(9) for message in queue.list_due_messages()]) == 4
    assert queue.events == [deleted]


def test_ready_and_not_ready_addresses_are_filtered():
    addresses = [{"nodeName": "a"}, {"nodeName": "b"}, {}]
    endpoints = filter_by_node_group(
        {"subsets": [{"addresses": addresses, "notReadyAddresses": addresses}]}, "Endpoints", "a".__eq__
    )
    assert endpoints["subsets"] == [{"addresses": addresses[:1], "notReadyAddresses": addresses[:1]}]


def test_the_rate_is_limited_after_a_burst():
    limiter = NodeLimiter(NodeLimits(max_listeners=1, max_rate=1))
    for _ in range(5):
        limiter.count_request()
    with pytest.raises(ApiError, match="1 requests per second"):
        limiter.count_request()


def test_only_a_node_certificate_yields_a_node_identity():
    def build_certificate(name):
        return {"subject": ((("organizationalUnitName", "1"),), (("commonName", name),))}

    assert [
        NodeIdentity.from_certificate(certificate)
        for certificate in (build_certificate("system:node:a"), build_certificate("admin"), None)
    ] == [
        NODE,
        None,
        None,
    ]


def test_certificates_are_renewed_after_half_their_lifetime():
    first = renew_certificates(EdgeCertificates(), "https://edge.example.com", ["a", "b"])
    assert renew_certificates(first, "https://edge.example.com", ["a", "b"]) == first
    expiring_pair = list(pki.issue_certificate(pki.KeyPair(*first.ca), "a", timedelta(minutes=5)))
    second = renew_certificates(
        msgspec.structs.replace(first, nodes=first.nodes | {"a": expiring_pair}),
        "https://other.example.com",
        ["a", "b"],
    )
    assert (second.ca, second.nodes["b"], second.enrollments) == (
        first.ca,
        first.nodes["b"],
        first.enrollments,
    )
    assert renew_certificates(EdgeCertificates(), "https://edge.example.com", ["a"]).get_node_identity(
        "a"
    ) != first.get_node_identity("a")
    assert not pki.is_past_half_life(second.nodes["a"][0])
    assert pki.is_valid_for_hosts(second.gateway[0], first.ca[0], ["other.example.com", "127.0.0.1"])


def test_the_gateway_gets_only_the_required_watch_permissions():
    def list_watched_resources(*grants):
        gateway_grants = build_gateway_grants(
            [NODE], [Grant("", resource, namespace, "", verb) for resource, namespace, verb in grants]
        )
        return sorted((grant.resource, grant.namespace) for grant in gateway_grants if grant.verb == "watch")

    assert list_watched_resources(("pods", "a", "get")) == []
    assert list_watched_resources(("pods", "a", "watch")) == [("pods", "a")]
    assert list_watched_resources(("pods", "a", "watch"), ("pods", "b", "watch")) == [("pods", "")]
    assert list_watched_resources(("secrets", "a", "watch"), ("secrets", "b", "watch")) == [
        ("secrets", "a"),
        ("secrets", "b"),
    ]
    assert list(build_rbac_objects("g", ["g"], build_gateway_grants([], []))) == []


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ({"resource": "pod"}, "The nearest is pods"),
        ({"resource": "namespaces", "namespace": "a"}, "are cluster-scoped"),
        ({"resource": "widgets"}, "is in several groups"),
        ({"resource": "*"}, "is not a resource's plural name"),
        ({"resource": "pods", "verbs": ["impersonate"]}, "should be 'get'"),
        ({"resource": "pods", "verbs": ["create"], "names": ["a"]}, "cannot limit by name"),
        ({"resource": "pods", "names": []}, "is empty"),
    ],
)
def test_an_invalid_access_entry_is_rejected(entry, expected_message):
    apis = [PODS, NAMESPACES, *(ApiResource(group, "v1", "Widget", "widgets", True) for group in "ab")]
    with pytest.raises(TenantryError, match=expected_message):
        spec = build_stack_spec(edge={"eu": {"nodes": {"a": {"access": [{"verbs": ["get"]} | entry]}}}})
        build_grants(spec.edge["eu"].nodes["a"].access, apis, "edge", [])


def test_a_misspelled_subresource_adds_a_note():
    notes, resources = [], ("pods/stauts", "pods/status", "widgets/own")
    access = [AccessSpec(resource=resource, verbs=["get"]) for resource in resources]
    build_grants(access, [PODS, ApiResource("a", "v1", "Widget", "widgets", True)], "edge", notes)
    assert notes == ["pods/stauts is granted, but is not a known subresource: check its spelling"]


def test_write_access_by_name_excludes_create():
    assert AccessSpec(resource="pods", verbs=["write"], names=["a"]).expanded_verbs == {
        "update",
        "patch",
        "delete",
    }

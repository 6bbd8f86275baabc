import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.market_network.namespaces import declare_namespaces, get_namespace_names
from components.market_network.network import Network
from components.market_network.workspaces import declare_workspaces
from tenantry.errors import TenantryError
from tenantry.kube.model.conditions import READY
from tenantry.kube.model.objects import WORKSPACES
from tenantry.kube.model.readiness import compute_readiness
from tests.support.objects import build_object
from tests.unit.test_stack import build_stack_spec

DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
# The set of segments is small, so that different pairs of names often concatenate to the same string.
NAME_SEGMENTS = st.lists(st.sampled_from(["a", "app", "-", "--", "x" * 28]), min_size=1, max_size=5)
NAMES = NAME_SEGMENTS.map("".join).filter(lambda name: re.fullmatch(DNS_LABEL, name))


def build_network_spec(apps, **settings):
    apps = {name: {"kind": "MarketBidder"} | app for name, app in apps.items()}
    return build_stack_spec(
        marketNetworks={"m": {"cluster": "hub", "apps": apps, **settings}}
    ).market_networks["m"]


def build_network(*apps):
    return Network("m", "m", build_network_spec({app: {} for app in apps}), {app: [] for app in apps})


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.sets(NAMES, min_size=8, max_size=25))
def test_two_names_never_share_a_namespace(names):
    namespaces = [
        name for network_name in names for app in names for name in get_namespace_names(network_name, app)
    ]
    assert len(set(namespaces)) == len(namespaces)
    assert all(re.fullmatch(DNS_LABEL, name) for name in namespaces)


def test_namespace_names_are_a_stored_format():
    assert get_namespace_names("market", "my-bidder") == ("market--my-bidder", "market--my-bidder--app")
    assert get_namespace_names("a", "b--app")[0] == "a-b-app---dbd99ae719ae9933db93"


@pytest.mark.parametrize("name", ["global", "relay", "alice", "bob", "dev", "app", "dns-provider"])
def test_reserved_names_are_rejected_with_the_reserved_list(name):
    with pytest.raises(
        TenantryError, match=rf"named {name}\..*global, relay, alice, bob, dev, app, \*-provider"
    ):
        build_network_spec({name: {}})
    assert name in build_network_spec({name: {}}, reservedNames=[]).apps


@pytest.mark.parametrize("name", ["Bidder", "a_b", "a.b", "-a", "a:b", "é", "a\n", "a" * 64])
def test_a_name_must_be_a_dns_label(name):
    with pytest.raises(TenantryError, match="is not a DNS label: use up to 63 lower-case"):
        build_network_spec({name: {}})


@pytest.mark.parametrize(
    ("app", "settings", "expected_message"),
    [
        ({"kind": "gateway"}, {}, "apps.a.kind looks like a misspelling of Gateway"),
        ({"stoped": True}, {}, "The nearest is stopped"),
        ({"protect": True, "retain": True}, {}, "has both protect and retain"),
        ({}, {"componentKinds": ["bidders"]}, "componentKinds[0] is not a kind with its group"),
        ({}, {"peerRead": [{"apiGroup": "", "resources": ["*"]}]}, "is not a resource's plural name"),
        ({"objects": [{"since": "2027-01-02 00:00:00 +0000 UTC"}]}, {}, "2027-01-02, which Pulumi rewrites"),
    ],
)
def test_an_invalid_network_spec_is_rejected_with_its_cause(app, settings, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        build_network_spec({"a": app}, **settings)


def test_declared_objects_are_independent_of_app_order():
    def list_bodies(declaration):
        return sorted(str(item.body) for item in declaration.objects)

    assert list_bodies(declare_namespaces(build_network("a", "b", "c"))) == list_bodies(
        declare_namespaces(build_network("c", "a", "b"))
    )


def test_kcp_peers_can_access_both_workspaces_and_read_identities():
    workspace_declarations = declare_workspaces(build_network("c", "b", "a")).workspace_declarations
    for path in ("b", "b:app"):
        role, binding = (item.body for item in workspace_declarations[path].objects[:2])
        assert role["rules"] == [
            {"nonResourceURLs": ["/"], "verbs": ["access"]},
            {
                "apiGroups": ["socialweb.computer"],
                "resources": ["marketidentities"],
                "verbs": ["get", "list"],
            },
        ]
        assert [subject["name"] for subject in binding["subjects"]] == [
            f"system:kcp:serviceaccount:<id of {peer}:app>:default:pds" for peer in "ac"
        ]


def test_a_terminating_workspace_is_not_ready_regardless_of_phase():
    live = build_object(
        WORKSPACES.api_version, "Workspace", "a", spec={"cluster": "x"}, status={"phase": "Ready"}
    )
    assert compute_readiness(WORKSPACES, live) == READY
    live["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    assert compute_readiness(WORKSPACES, live).detail == "it is being deleted"

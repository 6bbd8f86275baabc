import pytest

from tenantry.kube.deletion import guards
from tenantry.kube.deletion.owner_graph import OwnerGraph
from tenantry.kube.deletion.unlabelled import is_reclaimable, parse_last_applied_key
from tenantry.kube.model import ownership
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tests.support.objects import build_claim, build_config_map, build_object, build_workload

CONFIG_MAPS = ApiResource("", "v1", "ConfigMap", "configmaps", True)


def build_graph(description):
    """Parse `description`: `b<a` means a owns b, uppercase is cluster-scoped, and `?` is unresolved."""
    graph = OwnerGraph()
    graph.unresolved_uids.add("?")
    for entry in description.split():
        name, _, owners = entry.partition("<")
        metadata = {"uid": name, "ownerReferences": [{"uid": owner} for owner in owners]}
        graph.add_object(CONFIG_MAPS, build_config_map(name, None if name.isupper() else "n", metadata))
    return graph


@pytest.mark.parametrize(
    ("description", "roots", "expected"),
    [
        ("a b<a c<b d", "a", "abc"),
        ("a b c<ab", "a", "a"),
        ("a b c<ab", "ab", "abc"),
        ("a b<a c<ab", "a", "abc"),
        ("a b<az", "a", "ab"),
        ("a b<a?", "a", "a"),
        ("a p<a c<p d<ap", "a", "a"),
        ("a<b b<a", "a", "ab"),
        ("a b<ac c<b", "a", "a"),
        ("A B<A c<B", "A", "ABc"),
        ("a B<a", "a", "a"),
    ],
)
def test_deleted_objects_when_p_is_protected(description, roots, expected):
    assert build_graph(description).find_deleted_uids(set(roots), lambda node: node.uid == "p") == set(
        expected
    )


RETENTION = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
TEMPLATES = {"volumeClaimTemplates": [build_claim("data", None)]}
POD = build_object(
    "v1", "Pod", "web", "n", spec={"volumes": [{"name": "tmp", "ephemeral": {}}, {"name": "data"}]}
)


@pytest.mark.parametrize(
    ("claim_name", "owner", "expected"),
    [
        ("data-db-10", build_workload("StatefulSet", "db", "n", **TEMPLATES, **RETENTION), True),
        ("backup", build_workload("StatefulSet", "db", "n", **TEMPLATES, **RETENTION), False),
        ("data-db-0", build_workload("StatefulSet", "db", "n", **TEMPLATES), False),
        ("web-tmp", POD, True),
        ("web-data", POD, False),
    ],
)
def test_disposable_claims(claim_name, owner, expected):
    assert guards.is_disposable_claim(claim_name, owner) is expected


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, True),
        ({"labels": {ownership.OWNER_LABEL: "ours"}}, True),
        ({"labels": {ownership.OWNER_LABEL: "theirs"}}, False),
        ({"uid": "other"}, False),
    ],
)
def test_reclaimable_objects(metadata, expected):
    assert (
        is_reclaimable(build_config_map("a", "n", {"uid": "recorded"} | metadata), "recorded", ["ours"])
        is expected
    )


@pytest.mark.parametrize("path", ["", "bidder:app"])
def test_a_last_applied_key_round_trips(path):
    ref = ObjectRef("rbac.authorization.k8s.io", "ClusterRole", "", "a|b:c")
    assert parse_last_applied_key(f"{path}|{ref.key}" if path else ref.key) == (path, ref)

"""Sequences from public bug reports against kubectl, Helm, Argo CD and pulumi-kubernetes, in new inputs."""

import json

import pytest

from tenantry.errors import Cause
from tests.support.engine import build_declaration, get_live, raises_errors
from tests.support.objects import build_config_map, build_crd, build_object, build_widget, build_workload


def build_port(port, name=None, protocol="TCP", **fields):
    return {"port": port, "protocol": protocol, **({"name": name} if name else {}), **fields}


def build_dns_ports(port, **fields):
    return [build_port(port, "tcp", **fields), build_port(port, "udp", "UDP", **fields)]


HTTP = [build_port(80, "http")]
# The specs of a Service before and after the edit, and whether it is replaced.
SERVICE_EDITS = {
    "helm/helm#7956": ({"clusterIP": "None", "ports": HTTP}, {"type": "LoadBalancer", "ports": HTTP}, True),
    "helm/charts#6442": (
        {"clusterIP": "", "ports": HTTP},
        {"clusterIP": "", "ports": [build_port(81, "http")]},
        False,
    ),
    "helm/charts#4704": ({"ports": HTTP}, {"clusterIP": "", "ports": HTTP, "selector": {"a": "b"}}, False),
    "helm/charts#4746": (
        {"ports": [*build_dns_ports(8301), build_port(8600, "dns")]},
        {"ports": [*build_dns_ports(8301), build_port(53, "dns")]},
        False,
    ),
    "chatwoot/charts#87": ({"ports": [build_port(3000, "web")]}, {"ports": [build_port(80, "web")]}, False),
    "kumahq/kuma#1255": (
        {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": HTTP},
        {"type": "ClusterIP", "ports": HTTP},
        False,
    ),
    "kubernetes/kubectl#221": (
        {"type": "NodePort", "ports": HTTP},
        {"type": "ClusterIP", "ports": HTTP},
        False,
    ),
    "kubernetes/kubernetes#24040": ({"ports": HTTP}, {"type": "NodePort", "ports": HTTP}, False),
    "kubernetes/kubernetes#39144": (
        {"ports": [build_port(8080)]},
        {"ports": [build_port(80, targetPort=8080)]},
        False,
    ),
    "kubernetes/kubernetes#85020": (
        {"type": "NodePort", "ports": build_dns_ports(533)},
        {"type": "NodePort", "ports": build_dns_ports(5333)},
        False,
    ),
    "kubernetes/kubernetes#118920": (
        {"ports": build_dns_ports(53)[1:]},
        {"ports": build_dns_ports(53)[::-1]},
        False,
    ),
    "kubernetes/kubernetes#119126": (
        {"type": "NodePort", "ports": build_dns_ports(1234)[:1]},
        {"type": "NodePort", "ports": build_dns_ports(1234)},
        False,
    ),
}


@pytest.mark.parametrize("is_adopted", [False, True], ids=["owned", "adopted"])
@pytest.mark.parametrize(("old_spec", "new_spec", "is_replaced"), SERVICE_EDITS.values(), ids=SERVICE_EDITS)
def test_an_edited_service_equals_a_new_one(engine, hub, ns, old_spec, new_spec, is_replaced, is_adopted):
    old, new = (build_object("v1", "Service", "web", ns, spec=spec) for spec in (old_spec, new_spec))
    if is_adopted:
        hub("apply", "--validate=false", "-f", "-", stdin=json.dumps(old))
    else:
        engine.up(main=build_declaration([old], wait=False))
    before = get_live(hub, old)
    declaration = build_declaration([new], adopt=True, wait=False)

    engine.up(main=declaration)

    hub.create(reference := build_object("v1", "Service", "reference", ns, spec=new_spec))
    actual, expected = get_live(hub, new), get_live(hub, reference)
    assert (actual["metadata"]["uid"] != before["metadata"]["uid"]) == is_replaced
    assert is_replaced or actual["spec"]["clusterIP"] == before["spec"]["clusterIP"]
    for spec in (actual["spec"], expected["spec"]):
        spec |= {"clusterIP": spec["clusterIP"] == "None", "clusterIPs": None}
        spec["ports"] = [port | {"nodePort": "nodePort" in port} for port in spec["ports"]]
    assert actual["spec"] == expected["spec"]
    assert engine.preview(main=declaration) == []


def test_a_node_port_survives_adoption_and_edits(engine, hub, ns):
    """kubernetes/kubernetes#23551"""
    service = build_object("v1", "Service", "web", ns, spec={"type": "NodePort", "ports": [{"port": 80}]})
    hub("apply", "--validate=false", "-f", "-", stdin=json.dumps(service))
    ports = get_live(hub, service)["spec"]["ports"]

    for selector in ({"a": "1"}, {"a": "2"}):
        engine.up(
            main=build_declaration([service | {"spec": service["spec"] | {"selector": selector}}], adopt=True)
        )
        assert get_live(hub, service)["spec"]["ports"] == ports


def test_a_key_that_client_side_apply_left_behind_is_removed(engine, hub, ns):
    """kubernetes/kubernetes#99003"""
    old, new = build_config_map("a", ns, key="1", legacy="1"), build_config_map("a", ns, key="1")
    hub("apply", "--validate=false", "-f", "-", stdin=json.dumps(old))
    hub("apply", "--server-side", "--field-manager=argocd-controller", "-f", "-", stdin=json.dumps(old))

    engine.up(main=build_declaration([new], adopt=True))

    assert get_live(hub, new)["data"] == {"key": "1"}


def test_a_default_inside_an_atomic_list_is_not_drift(engine, proxy, hub, ns):
    """argoproj/argo-cd#28724"""
    role = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "limit": {"type": "integer", "default": -1}},
    }
    crd = build_crd(ns, {"type": "object", "properties": {"roles": {"type": "array", "items": role}}})
    objects = [crd, build_widget(ns, "a", ns, roles=[{"name": "a"}])]
    engine.up(main=objects)
    proxy.requests.clear()

    assert engine.up(main=objects) == []
    assert proxy.list_writes() == []


BROKEN_UPDATES = {
    "helm/helm#3296": ("Deployment", {"strategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}}),
    "helm/helm#4539": ("StatefulSet", {"replicas": 3}),
    "pulumi/pulumi-kubernetes#609": ("DaemonSet", {}),
}


@pytest.mark.parametrize(("kind", "spec"), BROKEN_UPDATES.values(), ids=BROKEN_UPDATES)
def test_the_wait_for_an_update_to_a_broken_image_fails(engine, ns, kind, spec):
    engine.up(main=[build_workload(kind, "web", ns, **spec)])

    with raises_errors(Cause.NOT_READY, f"{kind} {ns}/web"):
        engine.up(main=build_declaration([build_workload(kind, "web", ns, "web:broken", **spec)], timeout=2))


def test_a_pod_is_not_ready_by_the_status_of_its_previous_image(engine, hub, ns):
    """helm/helm#12861"""
    hub.require_version(34, "the observed generation of pods")

    def build_pod(image):
        return build_object("v1", "Pod", "web", ns, spec={"containers": [{"name": "main", "image": image}]})

    engine.up(main=[build_pod("web:1")])
    hub.patch_object("pod", "web", {"status": {"observedGeneration": 1}}, ns, "--subresource=status")

    with raises_errors(Cause.NOT_READY, f"Pod {ns}/web"):
        engine.up(main=build_declaration([build_pod("web:broken")], timeout=2))


def test_a_service_without_pods_is_ready(engine, hub, ns):
    """pulumi/pulumi-kubernetes#250"""
    service = build_object("v1", "Service", "web", ns, spec={"selector": {"app": "none"}, "ports": HTTP})
    assert len(engine.up(main=build_declaration([service], timeout=5))) == 1

"""Each component's lifecycle, as a user with only the permissions that docs/real-clusters.md lists."""

import itertools

import pytest

from tenantry.kube.model.objects import RBAC_GROUP
from tests.support.charts import build_hook, write_chart
from tests.support.objects import (
    build_config_map,
    build_deployment,
    build_object,
    build_quota,
    build_tenant_namespace,
)

MANAGE_VERBS = "get list watch create patch delete"


def build_rule(verbs, group, resources, *names):
    name_filter = {"resourceNames": list(names)} if names else {}
    return {"verbs": verbs.split(), "apiGroups": [group], "resources": resources.split(), **name_filter}


@pytest.fixture
def grant_rules(project, proxy, hub, name):
    """Make `project` impersonate a new user, and return a function that grants RBAC rules to that user."""
    role_indexes = itertools.count()

    def grant_rules(*rules, namespace=None):
        role, kind = f"{name}-{next(role_indexes)}", "Role" if namespace else "ClusterRole"
        role_ref = {"roleRef": {"apiGroup": RBAC_GROUP, "kind": kind, "name": role}}
        hub.create(
            build_object(f"{RBAC_GROUP}/v1", kind, role, namespace, rules=list(rules)),
            build_object(
                f"{RBAC_GROUP}/v1",
                f"{kind}Binding",
                role,
                namespace,
                subjects=[{"kind": "User", "name": name}],
                **role_ref,
            ),
        )

    grant_rules(build_rule("get", "", "namespaces", "kube-system"))
    proxy.attach_project(project, {"token": proxy.token, "as": name})
    return grant_rules


@pytest.fixture
def tenant_namespaces(hub, name):
    """More Namespaces than the engine lists individually, so it tries a forbidden cluster-wide list first."""
    names = [f"{name}-p{index}" for index in range(5)]
    hub.create(*(build_tenant_namespace(namespace, name) for namespace in names))
    return names


def test_manifests_apps_and_profiles_need_permissions_only_in_their_namespaces(
    project, hub, name, grant_rules, tenant_namespaces
):
    for namespace in tenant_namespaces:
        grant_rules(
            build_rule(MANAGE_VERBS, "", "configmaps secrets resourcequotas"),
            build_rule(MANAGE_VERBS, "apps", "deployments"),
            build_rule(MANAGE_VERBS, "batch", "jobs"),
            build_rule("get", "", "namespaces"),
            namespace=namespace,
        )
    templates = [
        build_deployment("web", None),
        build_hook("task", "post-install"),
        build_hook("last", "pre-delete"),
    ]
    write_chart(project.directory / "chart", {"templates/a.yaml": templates})
    files = [
        project.write_manifest(
            "main.yaml", *(build_config_map("a", namespace) for namespace in tenant_namespaces)
        )
    ]
    sections = {
        "manifests": {"main": {"clusters": ["hub"], "files": files}},
        "apps": {name: {"chart": {"path": "chart"}, "targets": [f"hub:p{index}" for index in range(5)]}},
    }
    project.configure_stack(**sections)
    project.run_pulumi("up", "--yes")

    profile = {"clusters": ["hub"], "organizationLabel": name, "resources": {"q": build_quota()}}
    project.configure_stack(**sections, usageProfiles={"p": profile})
    assert "Check the permissions of context 'proxied'" in project.preview(fails=True)
    grant_rules(build_rule("list", "", "namespaces"))
    project.run_pulumi("up", "--yes")

    def list_owned_objects():
        kinds = "configmaps,secrets,resourcequotas,deployments,jobs"
        return hub("get", kinds, "-n", tenant_namespaces[4], "-l", "tenantry/owner", "-oname").split()

    assert {"configmap/a", "deployment.apps/web", "resourcequota/q"} <= {*list_owned_objects()}
    project.destroy()
    assert list_owned_objects() == []


@pytest.mark.slow
def test_a_market_network_needs_only_its_documented_permissions(project, hub, name, grant_rules):
    grant_rules(
        build_rule(MANAGE_VERBS, "", "namespaces serviceaccounts configmaps"),
        build_rule(MANAGE_VERBS, RBAC_GROUP, "roles rolebindings"),
        build_rule("get list", "socialweb.computer", "marketidentities"),
        build_rule(MANAGE_VERBS, "apps", "deployments"),
        build_rule("list patch", "", "persistentvolumeclaims secrets"),
    )
    app = {"kind": "Gateway", "objects": [build_config_map("a", None)]}

    def configure_apps(**apps):
        network = {"cluster": "hub", "apps": apps, "componentKinds": ["Deployment.apps"]}
        project.configure_stack(marketNetworks={name: network})

    configure_apps(one=app, two=app)
    project.run_pulumi("up", "--yes")
    hub.create(build_deployment("unowned", f"{name}--one--app"))
    configure_apps(one=app | {"stopped": True})
    assert "holds Service (cannot be listed)" in project.run_pulumi("up", "--yes")
    assert not hub.get("deployment", "unowned", f"{name}--one--app")
    project.destroy()
    assert not hub("get", "namespaces", "-l", f"apps.socialweb.computer/root={name}", "-oname")


@pytest.mark.slow
def test_edge_access_needs_only_its_documented_permissions(project, hub, name, grant_rules, ns):
    csr_group = "certificates.k8s.io"
    grant_rules(
        build_rule(
            f"{MANAGE_VERBS} escalate bind", RBAC_GROUP, "roles rolebindings clusterroles clusterrolebindings"
        ),
        build_rule("create", "authorization.k8s.io", "subjectaccessreviews"),
        build_rule(MANAGE_VERBS, csr_group, "certificatesigningrequests"),
        build_rule("patch", csr_group, "certificatesigningrequests/approval"),
        build_rule("approve", csr_group, "signers", "kubernetes.io/kube-apiserver-client"),
    )
    access = [{"resource": "configmaps", "namespace": ns, "verbs": ["get", "watch"]}]
    project.configure_stack(edge={"hub": {"nodes": {name: {"access": access}}}})
    access_check = ["auth", "can-i", "watch", "configmaps", "-n", ns, f"--as=system:node:{name}"]
    project.run_pulumi("up", "--yes")
    assert hub.run(*access_check).stdout == "yes\n"
    project.destroy()
    assert hub.run(*access_check).stdout == "no\n"

"""The stack's own admission webhooks never block its update or its destroy."""

import pytest

from tenantry.kube.model.change import Action
from tests.support.engine import get_change
from tests.support.objects import build_config_map, build_object, wait_until


def build_unavailable_webhook(namespace, resource, operation, **fields):
    """Build a webhook configuration for `operation` on `resource`, whose Service does not exist."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
    webhook = {
        "name": f"{namespace}.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [rule],
        "clientConfig": {"service": {"name": "missing", "namespace": namespace}},
        **fields,
    }
    api_version = "admissionregistration.k8s.io/v1"
    return build_object(api_version, "ValidatingWebhookConfiguration", namespace, webhooks=[webhook])


def test_webhooks_are_applied_last_and_deleted_first(engine, proxy, ns):
    engine.up(main=[build_unavailable_webhook(ns, "secrets", "*"), build_object("v1", "Secret", "s", ns)])
    engine.destroy()

    writes = [(method, "webhook" in url) for method, url in proxy.list_writes()]
    assert writes[:3] == [("PATCH", False), ("PATCH", True), ("DELETE", True)]
    assert set(writes[3:]) == {("DELETE", False)}


@pytest.mark.parametrize("action", [Action.RETIRE, Action.CHANGE])
def test_an_unavailable_webhook_is_changed_or_deleted_before_the_objects_it_blocks(engine, hub, ns, action):
    selector = {"objectSelector": {"matchLabels": {"validated": ns}}}
    metadata = {"labels": {"validated": ns}}
    webhook = build_unavailable_webhook(ns, "configmaps", "UPDATE", **selector)
    engine.up(main=[webhook, build_config_map("a", ns, metadata, key="1")])
    dry_run = ("-n", ns, "patch", "configmap/a", "--dry-run=server", "-p", '{"data": {"key": "2"}}')
    wait_until(lambda: hub.run(*dry_run).returncode)
    objects = [build_config_map("a", ns, metadata, key="2")]
    if action is Action.CHANGE:
        objects.append(
            build_unavailable_webhook(ns, "configmaps", "UPDATE", failurePolicy="Ignore", **selector)
        )

    change = get_change(engine.up(main=objects), f"ValidatingWebhookConfiguration {ns}")

    assert (change.action, change.is_early) == (action, True)
    assert "webhook" in change.reason
    assert hub.get("configmap", "a", ns)["data"] == {"key": "2"}
    assert engine.up(main=objects) == []

"""Builds a webhook configuration with an in-cluster backend. No pod serves it, so it is set to Ignore."""

from tests.support.objects import build_deployment, build_object


def build_webhook_objects(name, namespace, *, group, resource="widgets", image="web:1", **webhook_fields):
    """Return a Service, a Deployment and a configuration for `resource` of `group`.example.com."""
    api_group = group if group in ("", "*") else f"{group}.example.com"
    webhook = {
        "name": f"{name}.example.com",
        "clientConfig": {"service": {"namespace": namespace, "name": "webhook"}},
        "rules": [
            {
                "apiGroups": [api_group],
                "apiVersions": ["*"],
                "resources": [resource],
                "operations": ["CREATE", "UPDATE"],
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 1,
        **webhook_fields,
    }
    return [
        build_object(
            "v1",
            "Service",
            "webhook",
            namespace,
            spec={"selector": {"app": "webhook"}, "ports": [{"port": 443}]},
        ),
        build_deployment("webhook", namespace, image=image),
        build_object(
            "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, webhooks=[webhook]
        ),
    ]

"""Selection of the account workspaces that a teardown deletes, from the annotation stored by 30b74b6."""

import msgspec
import pytest

from tenantry.kube.deletion.candidates import is_account
from tenantry.kube.model.deletion_policy import TeardownSpec

STORED_ANNOTATION = (
    '{"tenant":"app gate of network market","components":[],'
    '"accounts":"apps.socialweb.computer/application=gate,apps.socialweb.computer/root=market","child":""}'
)
TYPE_LABEL = "apps.socialweb.computer/workspace-type"


@pytest.mark.parametrize(
    ("kind", "labels", "workspace_type", "expected"),
    [
        ("Namespace", {TYPE_LABEL: "account"}, None, True),
        ("Namespace", {TYPE_LABEL: "universal"}, None, False),
        ("Namespace", {"example.com/workspace-type": "account", "workspace-type": "account"}, None, False),
        ("Namespace", {TYPE_LABEL: "account", "tenantry/owner": "other"}, None, False),
        ("Workspace", {}, "account", True),
        ("Workspace", {TYPE_LABEL: "account"}, "universal", False),
    ],
)
def test_is_account(kind, labels, workspace_type, expected):
    live = {"kind": kind, "metadata": {"labels": labels}, "spec": {"type": {"name": workspace_type}}}
    assert is_account(live, msgspec.json.decode(STORED_ANNOTATION, type=TeardownSpec)) is expected


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("example.com/app=a", "example.com/workspace-type"), ("app=a,example.com/b=c", "workspace-type")],
)
def test_type_label_has_the_prefix_of_the_first_selector_label(selector, expected):
    assert TeardownSpec("tenant", account_selector=selector).type_label == expected

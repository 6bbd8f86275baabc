"""Each operation maps to an action, and reaches the provider unchanged."""

from dataclasses import replace
from typing import get_args

import pytest

from tenantry.kube.engine.payload import ApplyPayload, ChangeList, decode_payload, encode_payload
from tenantry.kube.model import operations
from tenantry.kube.model.change import Action, Change, Dependent, FieldChange, WaitMode, select_changes
from tenantry.kube.model.deletion_policy import TeardownSpec
from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.merge import ClientSideUpdate
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tenantry.kube.model.purge_rule import PurgeRule
from tenantry.state.encoding import decode_value, encode_value

API, REF = ApiResource("", "v1", "ConfigMap", "configmaps", True), ObjectRef("", "ConfigMap", "shop", "web")
BODY = {"apiVersion": "v1", "kind": "Thing", "spec": {"size": 2**63 - 1, "ratio": 1.5, "empty": None}}
IGNORED, CLIENT_SIDE = (
    IgnoredFields((("spec", "size"),), ("hpa",)),
    ClientSideUpdate(["helm"], {"f:spec": {}}),
)
CASES = [
    (Action.PATCH, operations.Patch(BODY, "d")),
    (Action.RECLAIM, operations.Reclaim({"a": "b"}, {"c": "d"})),
    (Action.DELETE_UNOWNED, operations.DeleteUnowned()),
    (Action.PURGE, operations.Purge(PurgeRule(["Pod"], "shop", "stopped", True))),
    (Action.PURGE, operations.PurgeAccount()),
    (Action.CREATE, operations.Create(BODY, "d")),
    (Action.ADOPT, operations.Adopt(BODY, "d", IGNORED, CLIENT_SIDE)),
    (Action.CHANGE, operations.Update(BODY, "d", IGNORED)),
    (Action.REPLACE, operations.Replace(BODY, "d")),
    (Action.AWAIT, operations.Await("d")),
    (Action.AWAIT, operations.Await("d", BODY)),
    (Action.ORPHAN, operations.Orphan()),
    (Action.RETIRE, operations.Retire()),
    (Action.RETIRE, operations.Teardown(TeardownSpec("shop", ["Pod"], "a=b", "app"))),
]


def send_to_provider(change):
    encoded = encode_value(encode_payload(ApplyPayload(ChangeList([change]))))
    return decode_payload(decode_value(encoded), ApplyPayload).changes[0]


@pytest.mark.parametrize(("action", "operation"), CASES)
def test_a_change_round_trips_without_its_preview_fields(action, operation):
    dependents = (Dependent(API, REF, "dependent", ("uid",)),)
    change = Change(
        operation, API, REF, "uid", "7", WaitMode.NONE, 5, "reason", True, dependents, "cause", "a:b"
    )
    previewed = replace(
        change, fields=(FieldChange("a", "1", "2"),), contents=(("Pod", "p"),), unlistable_kinds=("Pod",)
    )

    assert send_to_provider(previewed) == change
    assert change.action is action


def test_a_str_subclass_in_an_object_is_encoded_as_a_string():
    class Name(str):
        pass

    change = Change(operations.Create({"data": {"a": Name("b")}}, "d"), API, REF)

    assert send_to_provider(change).operation.body == {"data": {"a": "b"}}


def test_cases_cover_every_operation():
    assert {type(operation) for _, operation in CASES} == set(get_args(operations.Operation))


def test_select_changes_separates_operations_that_share_an_action():
    retire, teardown = (
        Change(operations.Retire(), API, REF),
        Change(operations.Teardown(TeardownSpec("a")), API, REF),
    )
    assert select_changes([retire, teardown], operations.Teardown) == [teardown]

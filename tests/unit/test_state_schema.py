"""The schema reads and writes the properties that released code has stored."""

import json

import pulumi
import pytest

from providers.files import FilesProvider
from tenantry.state import schema
from tenantry.state.parser import DEPLOYED_TYPE, DYNAMIC_TYPE_PREFIX, FLEET_TYPE
from tenantry.state.properties import decode_properties, encode_properties
from tests.support.stored import FIXTURE_DIRECTORY

SCHEMA_BY_TYPE = {
    FLEET_TYPE: schema.FleetProperties,
    DEPLOYED_TYPE: schema.DeployedProperties,
    f"{DYNAMIC_TYPE_PREFIX}AccessReviews": schema.AccessReviewsProperties,
    f"{DYNAMIC_TYPE_PREFIX}Credentials": schema.CredentialsProperties,
    f"{DYNAMIC_TYPE_PREFIX}IdentityCheck": schema.ClusterProperties,
    f"{DYNAMIC_TYPE_PREFIX}Inventory": schema.InventoryProperties,
    f"{DYNAMIC_TYPE_PREFIX}ObjectSet": schema.ObjectSetProperties,
    f"{DYNAMIC_TYPE_PREFIX}Rollouts": schema.RolloutsProperties,
}
# Properties of earlier releases that a later run has no use for.
UNREAD_KEYS = {
    "__provider",
    "stack",
    "secrets",
    "work",
    "did",
    "failures",
    "drift",
    "revision",
    "due",
    "updates",
}
UNREAD_KEYS |= {"connection", "identity", "timeout"}  # of AccessReviews


def list_stored_property_maps(resource_type):
    """Return the inputs and outputs of each `resource_type` in the fixtures, with secrets as ciphertext."""
    property_maps = []
    for path in FIXTURE_DIRECTORY.rglob("*.json"):
        fixture = json.loads(path.read_text(), object_hook=lambda value: value.get("ciphertext", value))
        for resource in fixture["state"]["deployment"]["resources"]:
            if resource["type"] == resource_type:
                property_maps += [resource[key] for key in ("inputs", "outputs") if resource.get(key)]
    return property_maps


@pytest.mark.parametrize("resource_type", SCHEMA_BY_TYPE)
def test_stored_properties_keep_their_names_and_values(resource_type):
    property_maps = list_stored_property_maps(resource_type)
    assert property_maps
    for property_map in property_maps:
        decoded = encode_properties(decode_properties(property_map, SCHEMA_BY_TYPE[resource_type]))
        assert property_map.keys() - decoded.keys() <= UNREAD_KEYS
        assert all(decoded[key] == property_map[key] for key in decoded.keys() & property_map.keys())


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        (
            schema.FilesProperties("out", ["a"], "packed"),
            {"folder": "out", "names": ["a"], "texts": "packed"},
        ),
        (
            schema.ReviewProperties({"web@eu": schema.DeclaredObjects("o", "i", "a")}, secrets="s"),
            {"sets": {"web@eu": {"objects": "o", "inside": "i", "about": "a"}}, "secrets": "s"},
        ),
    ],
)
def test_properties_that_no_fixture_has_in_plaintext_keep_their_names(properties, expected):
    assert encode_properties(properties) == expected


def test_an_integer_that_arrives_as_a_float_is_decoded_as_an_integer():
    revision = decode_properties({"updates": 3.0}, schema.SchedulerProperties).update_count
    assert (revision, type(revision)) == (3, int)


def test_an_unknown_value_is_decoded_as_absent():
    assert FilesProvider().decode_inputs(
        {"folder": "out", "texts": pulumi.UNKNOWN}
    ) == schema.FilesProperties("out")

"""Errors keep their fields through aggregation."""

import asyncio

import pytest

from tenantry.errors import (
    MAX_REPORTED_ERRORS,
    AggregateError,
    Cause,
    ObjectError,
    TenantryError,
    raise_cluster_errors,
)
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.model.objects import ObjectRef


def build_error(cluster, name):
    return ObjectError(cluster, ObjectRef("", "ConfigMap", "shop", name), Cause.REJECTED, f"<{name}>")


def test_nested_aggregates_keep_the_errors_that_their_message_omits(monkeypatch):
    monkeypatch.delenv("TENANTRY_PLAN", raising=False)
    eu_errors = [build_error("eu", f"m{index}") for index in range(MAX_REPORTED_ERRORS + 1)]
    us_errors = [build_error("us", "a")]

    async def raise_errors(cluster, errors):
        raise_cluster_errors(cluster, errors)

    with pytest.raises(AggregateError) as raised:
        asyncio.run(
            gather_all_errors(
                [raise_errors("eu", eu_errors), raise_errors("hub", []), raise_errors("us", us_errors)]
            )
        )
    assert [member.cluster for member in raised.value.errors] == ["eu", "us"]
    assert raised.value.list_object_errors() == eu_errors + us_errors
    assert eu_errors[-2].message in str(raised.value)
    assert eu_errors[-1].message not in str(raised.value)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (TenantryError("failed", cluster="eu"), "failed"),
        (TenantryError("failed", cluster="us"), "cluster us: failed"),
        (TenantryError("cluster eu: quoted from a webhook"), "cluster eu: quoted from a webhook"),
    ],
)
def test_only_the_cluster_field_decides_whether_the_prefix_is_omitted(error, expected):
    assert error.format_for_cluster("eu") == expected

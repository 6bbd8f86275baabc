"""State reads use a fake engine, because a read-write race cannot be forced on the real one."""

import asyncio

import pulumi
import pytest

from components.framework import state
from tenantry.errors import TenantryError


def read_state_after_failures(monkeypatch, failure_count):
    responses = iter([*[None] * failure_count, {"outputs": {"urn": {}}}])

    async def fake_invoke(*_):
        if response := next(responses):
            return response
        raise Exception("failed to load checkpoint: EOF")

    monkeypatch.setattr(pulumi.runtime, "invoke_async", fake_invoke)
    monkeypatch.setattr(state, "MAX_READ_ATTEMPTS", 3)
    return asyncio.run(state._read_resources_with_retry())


def test_a_read_that_races_with_a_write_is_retried(monkeypatch):
    assert read_state_after_failures(monkeypatch, 2) == {"urn": {}}


def test_an_unreadable_state_is_an_error_and_not_an_empty_state(monkeypatch):
    with pytest.raises(TenantryError, match="its state cannot be read: failed to load checkpoint"):
        read_state_after_failures(monkeypatch, 3)

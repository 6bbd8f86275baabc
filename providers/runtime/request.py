"""The context of one request from the engine to a provider: logging, the event loop and error reporting."""

import asyncio
import traceback
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import uvloop

from providers.runtime.cancellation import run_until_cancelled
from providers.runtime.host import HostRequest, get_provider_host, raise_without_traceback
from providers.runtime.run_state import get_run_state
from tenantry.errors import TenantryError, escape_pulumi_markup
from tenantry.state.properties import PropertyMap
from tenantry.state.redaction import register_properties

T = TypeVar("T")
PROGRESS_INTERVAL_SECONDS = 2


class ProviderRequest:
    """One gRPC request from the engine to a provider."""

    def __init__(self) -> None:
        self._host, self._request = get_provider_host(), HostRequest()
        self.urn = self._request.urn
        self.run_state = get_run_state()
        self.has_failed = False  # set if the request succeeds only to record a failure
        self._status = ""

    def get_latest_properties(self, outputs: PropertyMap) -> PropertyMap:
        """Return `outputs` overlaid with the stored inputs, and register their secrets with the redactor.

        For a resource without changes, Pulumi stores the new inputs but keeps the old outputs. New
        credentials therefore cause no diff, and a later destroy still uses them.
        """
        props = outputs | self._request.decode_stored_inputs()
        register_properties(self.run_state.redactor, props)
        return props

    def log_info(self, message: str, *, ephemeral: bool = False) -> None:
        """Log `message`, redacted. If `ephemeral`, it is a status that the next one replaces."""
        if message:
            redacted_message = self.run_state.redactor.redact_text(message)
            self._host.log_info(self.urn, escape_pulumi_markup(redacted_message), ephemeral=ephemeral)

    def report_progress(self, status: str) -> None:
        """Set `status` as the progress line that `run` logs next."""
        self._status = status

    def run(self, awaitable: Awaitable[T]) -> T:
        """Return the result of `awaitable`, and log the latest progress periodically while it runs."""

        async def await_with_progress() -> T:
            task, logged_status = asyncio.ensure_future(awaitable), ""
            while not (await asyncio.wait([task], timeout=PROGRESS_INTERVAL_SECONDS))[0]:
                if self._status != logged_status:
                    self.log_info(logged_status := self._status, ephemeral=True)
            if logged_status:
                self.log_info("failed" if task.exception() or self.has_failed else "done", ephemeral=True)
            return task.result()

        return uvloop.run(run_until_cancelled(await_with_progress(), self._host.cancellation))


@contextmanager
def handle_request() -> Iterator[ProviderRequest]:
    """Yield the current request, and report any exception redacted, with a traceback only if unexpected.

    The host would print a traceback for every exception, including TenantryError.
    """
    request = ProviderRequest()
    try:
        yield request
    except Exception as error:
        is_expected = isinstance(error, TenantryError)
        message = str(error) if is_expected else "".join(traceback.format_exception(error, limit=100))
        raise_without_traceback(escape_pulumi_markup(request.run_state.redactor.redact_text(message)))

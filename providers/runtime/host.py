"""All access to the internals of the SDK's dynamic provider host, the process that runs the providers.

tests/e2e/test_pulumi_internals.py has a contract test for each internal.
"""

import inspect
import os
import select
import sys
import threading
import traceback
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, NoReturn

import grpc
from pulumi.runtime import rpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

MAX_CONCURRENT_REQUESTS = 1000

# The host prints an exception's module and class name before its message.
_ReportedError = type("tenantry", (Exception,), {"__module__": "builtins"})


class HostRequest:
    """The gRPC request that this thread is serving. The host passes a provider only a part of it."""

    def __init__(self) -> None:
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_globals["__name__"] == "__main__" and "request" in frame.f_locals:
                self._message = frame.f_locals["request"]
                self.urn: str = self._message.urn
                return
        raise RuntimeError("A provider was called from outside Pulumi's dynamic provider host.")

    def decode_stored_inputs(self) -> dict[str, Any]:
        """Return the resource's inputs in the state. Only delete and read requests have them."""
        inputs = getattr(self._message, "old_inputs", None) or self._message.inputs
        return dict(rpc.deserialize_properties(inputs))


class ProviderHost:
    def __init__(self) -> None:
        self.cancellation: Future[None] = Future()  # completes when the engine calls Cancel, on Ctrl-C
        server_state = _find_server()._state
        # With the host's four threads, four waits would block all other resources.
        server_state.thread_pool._max_workers = MAX_CONCURRENT_REQUESTS
        # The host's own handler ignores Cancel. The server uses the first handler that has the method.
        method_handlers = {"Cancel": grpc.unary_unary_rpc_method_handler(self._handle_cancel)}
        handler = grpc.method_handlers_generic_handler("pulumirpc.ResourceProvider", method_handlers)
        server_state.generic_handlers.insert(0, handler)
        threading.Thread(target=_exit_with_engine, daemon=True).start()

    def log_info(self, urn: str, message: str, *, ephemeral: bool) -> None:
        """Log `message` for the resource `urn`. If `ephemeral`, it is a status that the next one replaces."""
        request = engine_pb2.LogRequest(
            severity=engine_pb2.INFO, message=message, urn=urn, ephemeral=ephemeral
        )
        self._engine.Log(request)

    @cached_property
    def _engine(self) -> Any:
        channel = grpc.insecure_channel(sys.argv[-1], [("grpc.enable_http_proxy", 0)])
        return engine_pb2_grpc.EngineStub(channel)

    def _handle_cancel(self, _request: bytes, _context: grpc.ServicerContext) -> bytes:
        with suppress(InvalidStateError):  # a repeated call
            self.cancellation.set_result(None)
        return b""  # google.protobuf.Empty


@cache
def get_provider_host() -> ProviderHost:
    """Return the adapter of this process. The first call reconfigures the host's gRPC server."""
    return ProviderHost()


def raise_without_traceback(message: str) -> NoReturn:
    """Fail the current request with `message`. The host would add a traceback to any exception."""
    sys.tracebacklimit = 0
    raise _ReportedError(message) from None


def _find_server() -> Any:
    """Return the gRPC server, a local variable of the host's `main`, which blocks in the main thread."""
    main_frame = sys._current_frames()[threading.main_thread().ident or 0]
    for frame, _ in traceback.walk_stack(main_frame):
        if isinstance(server := frame.f_locals.get("server"), grpc.Server):
            return server
    raise RuntimeError("The gRPC server of Pulumi's dynamic provider host was not found.")


def _exit_with_engine() -> None:
    """Exit when Pulumi does. If it is killed, the host would keep writing concurrently with the next run."""
    poller = select.poll()
    poller.register(sys.stdout, 0)  # reports only that the read end is closed
    poller.poll()
    os._exit(1)

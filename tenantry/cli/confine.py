"""`tenantry confine`: runs a server that binds all interfaces in a network namespace, exposing one port."""

import asyncio
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress

from tenantry.errors import TenantryError

# Constants from the Linux headers.
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
PR_SET_PDEATHSIG = 1


def run_confined(host: str, port: int, command: Sequence[str]) -> int:
    """Run `command` in a new network namespace, forward `host`:`port` to it, and return its exit code.

    A socket stays in the namespace in which it was created, so the listener is created before `unshare`.
    """
    if sys.platform != "linux":
        raise TenantryError(
            "confine requires Linux. Block the port with a firewall, and run the command directly."
        )
    addresses = socket.getaddrinfo(
        "127.0.0.1" if host == "localhost" else host, port, type=socket.SOCK_STREAM
    )
    listener = socket.create_server((str(addresses[0][4][0]), port), family=addresses[0][0])
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET) and libc.unshare(CLONE_NEWUSER | CLONE_NEWNET):
        raise TenantryError(
            f"cannot create a network namespace: {os.strerror(ctypes.get_errno())}. "
            "Allow unprivileged user namespaces, or run this with CAP_SYS_ADMIN and CAP_NET_ADMIN."
        )
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

    async def run_command() -> int:
        child = await asyncio.create_subprocess_exec(
            *command, preexec_fn=lambda: libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        )
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, child.send_signal, signal_number)
        await asyncio.start_server(
            lambda *client_streams: _forward_connection(port, *client_streams), sock=listener
        )
        exit_code = await child.wait()
        return exit_code if exit_code >= 0 else 128 - exit_code

    return asyncio.run(run_command())


async def _forward_connection(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def copy_stream(source: asyncio.StreamReader, destination: asyncio.StreamWriter) -> None:
        try:
            while data := await source.read(1 << 16):
                destination.write(data)
                await destination.drain()
            destination.write_eof()
        except OSError:
            destination.close()

    with suppress(OSError, asyncio.CancelledError):
        upstream = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            copy_stream(reader, upstream[1]), copy_stream(upstream[0], writer), return_exceptions=True
        )
        upstream[1].close()
    writer.close()

"""Adds round-trip latency to every cluster in a kubeconfig, through TCP relays on loopback."""

import asyncio
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import uvloop


@contextmanager
def add_latency(kubeconfig: Path, milliseconds: int) -> Iterator[None]:
    """Rewrite `kubeconfig` to use relays that add `milliseconds` per round trip. Stop them on exit."""
    if not milliseconds:
        yield
        return
    command = [sys.executable, "-m", __name__, str(kubeconfig), str(milliseconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as relay_process:
        try:
            next(iter(relay_process.stdout or ()))
            yield
        finally:
            relay_process.kill()


async def _relay_connection(
    port: int, delay_seconds: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def forward_delayed(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[tuple[float, bytes]]()

        async def enqueue_chunks() -> None:
            with suppress(OSError):
                while data := await source.read(1 << 20):
                    queue.put_nowait((loop.time() + delay_seconds, data))
            queue.put_nowait((0, b""))

        read_task = asyncio.ensure_future(enqueue_chunks())
        while (chunk := await queue.get())[1] and not sink.is_closing():
            await asyncio.sleep(chunk[0] - loop.time())
            sink.write(chunk[1])
        read_task.cancel()
        sink.close()

    await asyncio.sleep(2 * delay_seconds)  # simulates the round trip of the TCP handshake
    upstream = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(forward_delayed(reader, upstream[1]), forward_delayed(upstream[0], writer))


async def _serve_relays(kubeconfig: Path, milliseconds: int) -> None:
    content, relay_ports = kubeconfig.read_text(), {}
    for port in re.findall(port_pattern := r"(?<=https://127.0.0.1:)\d+", content):
        server = await asyncio.start_server(
            partial(_relay_connection, int(port), milliseconds / 2000), "127.0.0.1", 0
        )
        relay_ports[port] = str(server.sockets[0].getsockname()[1])
    kubeconfig.write_text(re.sub(port_pattern, lambda match: relay_ports[match[0]], content))
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve_relays(Path(sys.argv[1]), int(sys.argv[2])))

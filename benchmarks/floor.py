"""Lower bound for a first up: a minimal client that sends the same applies, pre-encoded.

It does not wait for readiness.
"""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import aiohttp
import orjson
import uvloop

from benchmarks.admin import get_hub_endpoint


async def _send_stages(stages: Iterable[list[tuple[str, str]]]) -> None:
    port, ssl_context = get_hub_endpoint()
    base_url = f"https://127.0.0.1:{port}"
    headers = {"Content-Type": "application/apply-patch+yaml"}

    async def send_requests(requests: Iterator[tuple[str, str]]) -> None:
        for url, body in requests:
            async with session.patch(
                f"{url}?fieldManager=floor&force=true&fieldValidation=Ignore", data=body
            ) as response:
                await response.read()

    connector = aiohttp.TCPConnector(ssl=ssl_context)
    async with aiohttp.ClientSession(
        base_url, connector=connector, headers=headers, raise_for_status=True
    ) as session:
        for stage in map(iter, stages):
            await asyncio.gather(*(send_requests(stage) for _ in range(64)))


if __name__ == "__main__":
    uvloop.run(_send_stages(orjson.loads(Path(sys.argv[1]).read_bytes())))

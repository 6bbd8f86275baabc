"""Benchmark many watchers of one resource, through the gateway and directly, across an API server restart.

The watchers resume like informers: from their last resourceVersion, or with a relist if it has expired.
"""

import argparse
import asyncio
import resource
import ssl
import subprocess
import time
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import quantiles

import aiohttp
import orjson
import psutil
import uvloop
import yaml

from benchmarks.harness import PULUMI_UP, Harness, create_harness, read_peak_memory
from benchmarks.table import print_heading

CONFIG_MAPS_PATH = "/api/v1/namespaces/default/configmaps"
NODE_COUNT, WRITE_INTERVAL_SECONDS = 100, 0.1


@dataclass
class WatchStats:
    latencies: list[float] = field(default_factory=list)
    seen_names: list[set[str]] = field(default_factory=list)
    started_watch_count: int = 0
    list_count: int = 0


async def list_and_watch(session: aiohttp.ClientSession, stats: WatchStats) -> None:
    """List and watch the ConfigMaps through `session` until canceled, and record the events in `stats`."""
    stats.seen_names.append(seen_names := set[str]())
    resource_version = ""
    while True:
        with suppress(aiohttp.ClientError, KeyError):
            if not resource_version:
                object_list = orjson.loads(await (await session.get(CONFIG_MAPS_PATH)).read())
                seen_names.update(item["metadata"]["name"] for item in object_list["items"])
                resource_version = object_list["metadata"]["resourceVersion"]
                stats.list_count += 1
            async with session.get(
                CONFIG_MAPS_PATH, params={"watch": "1", "resourceVersion": resource_version}
            ) as response:
                stats.started_watch_count += response.ok
                async for line in response.content:
                    obj = (event := orjson.loads(line))["object"]
                    resource_version = "" if event["type"] == "ERROR" else obj["metadata"]["resourceVersion"]
                    stats.latencies.append(time.time() - float(obj["data"]["at"]))
                    seen_names.add(obj["metadata"]["name"])
        await asyncio.sleep(1)


async def create_config_maps(
    admin_session: aiohttp.ClientSession, names: list[str], interval_seconds: float
) -> None:
    """Create the timestamped ConfigMaps `names` through `admin_session`, `interval_seconds` apart."""
    for name in names:
        body = {"metadata": {"name": name}, "data": {"at": str(time.time()), "text": "x" * 1000}}
        await (await admin_session.post(CONFIG_MAPS_PATH, json=body, raise_for_status=True)).read()
        await asyncio.sleep(interval_seconds)


def create_session(harness: Harness, kubeconfig: str, url: str) -> aiohttp.ClientSession:
    """Return a session for `url` with the credentials in `kubeconfig`, which are written to `harness`."""
    config = yaml.safe_load(kubeconfig)
    ssl_context = ssl.create_default_context(
        cadata=b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]).decode()
    )
    (key_pair_path := harness.project / "pair.pem").write_bytes(
        b"".join(map(b64decode, config["users"][0]["user"].values()))
    )
    ssl_context.load_cert_chain(key_pair_path)
    return aiohttp.ClientSession(
        url, connector=aiohttp.TCPConnector(ssl=ssl_context, limit=0), timeout=aiohttp.ClientTimeout()
    )


async def measure_watchers(
    harness: Harness, watcher_count: int, event_count: int, gateway: tuple[psutil.Process, str] | None
) -> list[str]:
    """Return the table cells for `watcher_count` watchers and 2 * `event_count` events in `harness`.

    `gateway` is the gateway's process and URL, or None to watch the API server directly.
    """
    control_plane = harness.sandbox.get_cluster("hub")
    stats = WatchStats()
    admin_kubeconfig = (harness.sandbox.root / "kubeconfig").read_text()
    admin_session = create_session(harness, admin_kubeconfig, control_plane.url)
    sessions = (
        [
            create_session(harness, file.read_text(), gateway[1])
            for file in harness.project.glob("edge/nodes/*")
        ]
        if gateway
        else [admin_session]
    )

    async def count_upstream_watches() -> int:
        lines = (await (await admin_session.get("/metrics")).text()).splitlines()
        samples = (line for line in lines if line.startswith("apiserver_longrunning_requests{"))
        return sum(int(line.split()[-1]) for line in samples if 'resource="configmaps"' in line)

    def read_cpu_seconds() -> float:
        return sum(
            sum(process.cpu_times()[:2])
            for process in (control_plane.daemons[0].find_process(), gateway and gateway[0])
            if process
        )

    initial_watch_count = await count_upstream_watches()
    tasks = [
        asyncio.ensure_future(list_and_watch(sessions[index % len(sessions)], stats))
        for index in range(watcher_count)
    ]
    while stats.started_watch_count < watcher_count:
        await asyncio.sleep(1)
    upstream_watch_count = await count_upstream_watches() - initial_watch_count
    cpu_seconds = read_cpu_seconds()
    names = [f"m{index}" for index in range(2 * event_count)]
    await create_config_maps(admin_session, names[:event_count], WRITE_INTERVAL_SECONDS)
    await asyncio.sleep(1)
    cpu_seconds, percentiles = read_cpu_seconds() - cpu_seconds, quantiles(stats.latencies, n=100)
    # Advance the resourceVersion, so that the watchers' versions are expired after the restart.
    await asyncio.to_thread(harness.run_command, "kubectl create namespace later")
    await asyncio.to_thread(harness.sandbox.pause_cluster, "hub")
    await asyncio.to_thread(control_plane.start_api_server)
    await asyncio.to_thread(control_plane.wait_for_path, "/readyz", control_plane.daemons[0])
    await create_config_maps(admin_session, names[event_count:], 0)
    deadline = time.monotonic() + 120
    while (
        missed_count := sum(len(set(names) - seen_names) for seen_names in stats.seen_names)
    ) and time.monotonic() < deadline:
        await asyncio.sleep(1)
    memory_cell = f"{read_peak_memory(gateway[0]) >> 20} MiB" if gateway else ""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*(session.close() for session in {admin_session, *sessions}))
    timing_cells = [
        f"{percentiles[49] * 1000:.0f} ms",
        f"{percentiles[98] * 1000:.0f} ms",
        f"{cpu_seconds:.1f} s",
    ]
    return [
        f"{upstream_watch_count:,}",
        *timing_cells,
        f"{missed_count:,}",
        f"{stats.list_count - watcher_count:,}",
        memory_cell,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watchers", type=int, default=1000)
    parser.add_argument(
        "--events", type=int, default=200, help="events before the restart, and again after it"
    )
    arguments = parser.parse_args()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    print_heading(
        "Route",
        "Watches on the API server",
        "Median latency",
        "99th percentile",
        "CPU",
        "Missed objects",
        "Relists",
        "Memory",
    )
    with create_harness() as harness:
        print(
            "| direct |",
            " | ".join(uvloop.run(measure_watchers(harness, arguments.watchers, arguments.events, None))),
            "|",
        )
    with create_harness() as harness:
        access = [{"resource": "configmaps", "namespace": "default", "verbs": ["list", "watch"]}]
        nodes = {f"n{index}": {"groups": ["all"]} for index in range(NODE_COUNT)}
        harness.configure_stack(
            edge={"hub": {"nodes": nodes, "groups": {"all": {"access": access}}, "writeFilesTo": "edge"}}
        )
        harness.run_command(PULUMI_UP)
        command = ["tenantry", "edge-gateway", "--files=edge/gateway", "--listen=:0", "--health-listen=:0"]
        with subprocess.Popen(
            command, cwd=harness.project, env=harness.sandbox.get_environment(), stdout=subprocess.PIPE
        ) as child:
            try:
                port = next(
                    line["port"]
                    for line in map(orjson.loads, child.stdout or ())
                    if line["event"] == "serving"
                )
                gateway = psutil.Process(child.pid), f"https://127.0.0.1:{port}"
                print(
                    "| gateway |",
                    " | ".join(
                        uvloop.run(measure_watchers(harness, arguments.watchers, arguments.events, gateway))
                    ),
                    "|",
                )
            finally:
                child.terminate()


if __name__ == "__main__":
    main()

"""Runs the edge gateway, and a fake edge node that exchanges KubeEdge messages with it."""

import asyncio
import json
import ssl
import subprocess
import urllib.request
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager, contextmanager
from uuid import uuid4

import aiohttp
import yaml

from tests.support.drivers import Kubectl
from tests.support.objects import wait_until


class Gateway:
    def __init__(self, project, log_file):
        self.project, self.log_file = project, log_file
        self.url = f"https://127.0.0.1:{wait_until(lambda: self.list_log_events('serving'))[0]['port']}"

    def list_log_events(self, name):
        lines = [line for line in self.log_file.read_text().splitlines(keepends=True) if line.endswith("\n")]
        assert all(line.startswith("{") for line in lines), self.log_file.read_text()
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def read_metric(self, name):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = (
            opener.open(f"http://127.0.0.1:{self.list_log_events('listening')[0]['port']}/metrics")
            .read()
            .decode()
        )
        return next(
            float(line.split()[1])
            for line in metrics.splitlines()
            if line.startswith(f"tenantry_edge_{name} ")
        )

    def ensure_kubeconfig(self, node):
        """Return the path of a copy of the kubeconfig of `node`, which remains after the node is removed."""
        if not (file := self.project.directory / f"{node}.kubeconfig").exists():
            issued_kubeconfig = (self.project.directory / f"edge/nodes/{node}.kubeconfig").read_text()
            file.write_text(issued_kubeconfig.replace("https://127.0.0.1:10000", self.url))
        return file

    def create_kubectl(self, node):
        return Kubectl(node, self.project.env | {"KUBECONFIG": str(self.ensure_kubeconfig(node))})

    def build_tls_context(self, node):
        user = yaml.safe_load(self.ensure_kubeconfig(node).read_text())["users"][0]["user"]
        (pem_file := self.project.directory / f"{node}.pem").write_bytes(
            b"".join(map(b64decode, user.values()))
        )
        context = ssl.create_default_context(cafile=self.project.directory / "edge/gateway/ca.crt")
        context.load_cert_chain(pem_file)
        return context

    def create_session(self, node):
        return aiohttp.ClientSession(
            self.url, connector=aiohttp.TCPConnector(ssl=self.build_tls_context(node), limit=0)
        )

    @asynccontextmanager
    async def connect_node(self, node, claimed_name=None):
        name = claimed_name or node
        async with self.create_session(node) as session:
            socket = await session.ws_connect(
                f"/project/{name}/events", headers={"node_id": name}, max_msg_size=0
            )
            yield EdgeNode(socket, name)
            await socket.close()


@contextmanager
def run_gateway(project, *arguments):
    log_file = project.directory / "gateway.log"
    command = ["tenantry", "edge-gateway", "--listen=:0", "--health-listen=:0", *arguments]
    with log_file.open("w") as output:
        process = subprocess.Popen(
            command, cwd=project.directory, env=project.env, stdout=output, stderr=output
        )
    try:
        yield (gateway := Gateway(project, log_file))
    finally:
        process.terminate()
        process.wait(20)
    assert process.returncode == 0 and gateway.list_log_events("stopped")


def encode_base64(value):
    return (
        None
        if value is None
        else b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).decode()
    )


class EdgeNode:
    def __init__(self, socket, name):
        self.socket, self.name, self.events = socket, name, []

    def build_application(self, verb, key, option=None, body=None, **extra_fields):
        fields = {"Key": key, "Verb": verb, "Nodename": self.name, "Option": encode_base64(option or {})}
        return fields | {"ReqBody": encode_base64(body), "Status": "InApplying", **extra_fields}

    async def send_message(
        self, content, resource="null", operation="null", group="dynamiccontroller", **header
    ):
        header = {"msg_id": str(uuid4()), "timestamp": 1, **header}
        route = {"group": group, "operation": operation, "resource": resource}
        await self.socket.send_json({"header": header, "route": route, "content": content})
        return header["msg_id"]

    async def exchange_messages(self, content, resource="null"):
        message_id = await self.send_message(content, resource)
        while True:
            message = await self.socket.receive_json(timeout=15)
            if message["header"].get("parent_msg_id") == message_id:
                return message
            self.events.append(message)

    async def send_application(self, *arguments, **options):
        """Send an Application, and return the one in the response, with its RespBody decoded as `body`."""
        application = (await self.exchange_messages(self.build_application(*arguments, **options)))["content"]
        return application | {"body": application["RespBody"] and b64decode(application["RespBody"])}

    async def receive_event(self, timeout=15, ack=True):
        message = self.events.pop(0) if self.events else await self.socket.receive_json(timeout=timeout)
        assert "parent_msg_id" not in message["header"]
        if ack:
            await self.send_message(
                "OK",
                message["route"]["resource"],
                "response",
                "resource",
                parent_msg_id=message["header"]["msg_id"],
            )
        return message

    async def receive_event_summaries(self, count=1):
        routes = [(await self.receive_event())["route"] for _ in range(count)]
        return [f"{route['operation']} {route['resource'].rpartition('/')[2]}" for route in routes]


async def read_next_event(response):
    return json.loads(await asyncio.wait_for(response.content.readline(), 15))

"""The market benchmark's peer: a Pulumi program with one dynamic resource per object in objects.json.

It is the best case for that design: no planning, no readiness checks, and one connection per thread.
"""

import json
import threading
from functools import cache
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

import pulumi
from pulumi.dynamic import CreateResult, Resource, ResourceProvider

from benchmarks.admin import get_hub_endpoint


class ObjectProvider(ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: dict[str, Any]) -> CreateResult:
        """Apply the object in `props` with server-side apply. Raise RuntimeError if the request fails."""
        connection = _get_connection(threading.get_ident())
        headers = {"Content-Type": "application/apply-patch+yaml"}
        connection.request("PATCH", f"{props['url']}?fieldManager=peer", props["body"], headers)
        response = connection.getresponse()
        response_body = response.read()
        if response.status >= 300:
            raise RuntimeError(response_body)
        return CreateResult(props["url"], props)


class ObjectResource(Resource):
    pass


@cache
def _get_connection(_thread_id: int) -> HTTPSConnection:
    port, ssl_context = get_hub_endpoint()
    return HTTPSConnection("127.0.0.1", port, context=ssl_context)


def declare_resources() -> None:
    """Declare one resource per object, which depends on the resource of its Namespace."""
    namespaces: dict[str, Resource] = {}
    for url, body in json.loads(Path("objects.json").read_text()).items():
        metadata = body["metadata"]
        opts = pulumi.ResourceOptions(
            depends_on=[namespaces[metadata["namespace"]]] if "namespace" in metadata else []
        )
        resource = ObjectResource(ObjectProvider(), url, {"url": url, "body": json.dumps(body)}, opts)
        if body["kind"] == "Namespace":
            namespaces[metadata["name"]] = resource

"""A mutating admission webhook on loopback."""

import json
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.objects import build_object


@contextmanager
def serve_mutating_webhook(kubectl, control_plane, namespace, patch):
    """Apply the JSON `patch` to each Job and Deployment that is created in `namespace`.

    The server uses the certificate of the API server of `control_plane`, which is valid for loopback.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
            response["patch"] = b64encode(json.dumps(patch).encode()).decode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

        def log_message(self, *_arguments):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(control_plane.directory / "server.crt", control_plane.directory / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ca_bundle = b64encode((control_plane.directory / "ca.crt").read_bytes()).decode()
        rule = {"apiGroups": ["batch", "apps"], "apiVersions": ["v1"], "resources": ["jobs", "deployments"]}
        webhook = {
            "name": f"{namespace}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": ca_bundle},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [rule | {"operations": ["CREATE"]}],
        }
        kubectl.create(
            build_object(
                "admissionregistration.k8s.io/v1",
                "MutatingWebhookConfiguration",
                namespace,
                webhooks=[webhook],
            )
        )
        try:
            yield
        finally:
            kubectl("delete", "mutatingwebhookconfiguration", namespace)
            server.shutdown()

"""A fake of Pulumi Cloud on loopback: enough for a preview of one stack that imports an ESC environment."""

import gzip
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Secret:
    plaintext: str


def encode_esc_value(value):
    if isinstance(value, Secret):
        return {"value": value.plaintext, "secret": True}
    if isinstance(value, dict):
        return {"value": {key: encode_esc_value(child) for key, child in value.items()}}
    return {"value": list(map(encode_esc_value, value)) if isinstance(value, list) else value}


@contextmanager
def serve_fake_cloud(pulumi_config):
    """Yield the URL of a backend whose every environment has `pulumi_config`."""
    responses = {
        r"GET /api/user": {"githubLogin": "acme", "organizations": []},
        r"GET /api/stacks/acme/platform/test": {
            "orgName": "acme",
            "projectName": "platform",
            "stackName": "test",
        },
        r"GET .*/export": {"version": 3, "deployment": {}},
        r"POST .*/yaml/open": {"id": "1"},
        r"GET .*/open/1": {"properties": {"pulumiConfig": encode_esc_value(pulumi_config)}},
        r"POST .*/preview": {"updateID": "1"},
        r"POST .*/(preview|update)/1": {"version": 1, "token": "fake", "tokenExpiration": 2**33},
    }

    def get_response(request, body):
        # The fake's ciphertext is the plaintext.
        if request.endswith("/encrypt"):
            return {"ciphertext": json.loads(body)["plaintext"]}
        if request.endswith("/decrypt"):
            return {"plaintext": json.loads(body)["ciphertext"]}
        if request.endswith(("/batch-decrypt", "/bulk-decrypt")):
            return {"plaintexts": {ciphertext: ciphertext for ciphertext in json.loads(body)["ciphertexts"]}}
        return next((value for pattern, value in responses.items() if re.fullmatch(pattern, request)), {})

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Content-Encoding") == "gzip":
                content = gzip.decompress(content)
            body = json.dumps(get_response(f"{self.command} {self.path.partition('?')[0]}", content)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PATCH = do_PUT = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

"""The key server: the two endpoints of Vault's transit API that Pulumi's `hashivault` provider calls.

A passphrase provider would write a per-sandbox salt into the version-controlled dev stack file. That file has
a constant `encryptedkey` instead, which contains no key material: each sandbox resolves it to its own data
key.
"""

import hmac
import json
import os
import ssl
import sys
from base64 import b64decode, b64encode
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from tenantry.sandbox.encryption import decrypt_value, encrypt_value
from tenantry.sandbox.passphrase import PassphraseStore, derive_data_key

KEY_NAME = "tenantry-sandbox"
SECRETS_PROVIDER = f"hashivault://{KEY_NAME}"
DATA_KEY_REFERENCE = b"sandbox-data-key"
MAX_BODY_BYTES = 4096


class TransitServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, root: Path, directory: Path) -> None:
        self.data_key = derive_data_key(PassphraseStore(root).read())
        self.token = (directory / "token").read_bytes()
        super().__init__(("127.0.0.1", int((directory / "port").read_text())), TransitHandler)
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls_context.load_cert_chain(directory / "server.crt", directory / "server.key")
        # The handshake runs in the request's thread, so an idle client blocks no other.
        self.socket = tls_context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class TransitHandler(BaseHTTPRequestHandler):
    server: TransitServer
    timeout = 10

    def do_PUT(self) -> None:
        try:
            length = min(max(int(self.headers.get("Content-Length", 0)), 0), MAX_BODY_BYTES)
            status, response = self._handle_body(self.rfile.read(length))
        except (ValueError, KeyError, TypeError, AttributeError):
            status, response = HTTPStatus.BAD_REQUEST, {"errors": ["the request body is malformed"]}
        body = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _handle_body(self, body: bytes) -> tuple[HTTPStatus, dict[str, object]]:
        data_key = self.server.data_key
        if not hmac.compare_digest(self.headers.get("X-Vault-Token", "").encode(), self.server.token):
            message = 'the token is not this sandbox\'s. Run `eval "$(tenantry sandbox env)"`.'
            return HTTPStatus.FORBIDDEN, {"errors": [message]}
        if self.path == f"/v1/transit/encrypt/{KEY_NAME}":
            ciphertext = encrypt_value(data_key, b64decode(json.loads(body)["plaintext"]), os.urandom(12))
            return HTTPStatus.OK, {"data": {"ciphertext": ciphertext.decode()}}
        if self.path == f"/v1/transit/decrypt/{KEY_NAME}":
            ciphertext = json.loads(body)["ciphertext"].encode()
            plaintext = data_key if ciphertext == DATA_KEY_REFERENCE else decrypt_value(data_key, ciphertext)
            if plaintext is None:
                message = "encryptedkey is from another sandbox. Use that sandbox, or its passphrase."
                return HTTPStatus.BAD_REQUEST, {"errors": [message]}
            return HTTPStatus.OK, {"data": {"plaintext": b64encode(plaintext).decode()}}
        message = f"the sandbox serves only {SECRETS_PROVIDER}. Use a shell without `tenantry sandbox env`."
        return HTTPStatus.BAD_REQUEST, {"errors": [message]}


if __name__ == "__main__":
    TransitServer(Path(sys.argv[1]), Path(sys.argv[2])).serve_forever()

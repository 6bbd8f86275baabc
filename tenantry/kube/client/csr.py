"""Requests client certificates from a cluster's own signer, so that Tenantry never needs its CA key."""

import asyncio
import secrets
from base64 import b64decode, b64encode
from contextlib import aclosing

from tenantry import pki
from tenantry.errors import TenantryError
from tenantry.kube.client.http import MERGE_PATCH_CONTENT_TYPE, Client
from tenantry.kube.client.watch import LISTED, list_and_watch
from tenantry.kube.model import ownership
from tenantry.kube.model.conditions import format_condition
from tenantry.kube.model.objects import ApiResource, ObjectRef, get_condition, get_nested
from tenantry.kube.model.selectors import build_name_selector

SIGNING_REQUESTS = ApiResource(
    "certificates.k8s.io", "v1", "CertificateSigningRequest", "certificatesigningrequests", False
)
SIGNER_NAME = "kubernetes.io/kube-apiserver-client"
SIGNING_TIMEOUT_SECONDS = 30


async def request_client_certificate(client: Client, owner: str, user: str, group: str) -> pki.KeyPair:
    """Return a key pair for `user` in `group`, signed by the cluster of `client`.

    The CSR has the ownership metadata of `owner`, so the next run prunes one that a killed run leaves behind.
    """
    key, name = pki.generate_key(), f"tenantry-{secrets.token_hex(6)}"
    request = b64encode(pki.create_signing_request(user, group, key).encode()).decode()
    body = {
        "apiVersion": SIGNING_REQUESTS.api_version,
        "kind": SIGNING_REQUESTS.kind,
        "metadata": {"name": name},
        "spec": {
            "request": request,
            "signerName": SIGNER_NAME,
            "usages": ["digital signature", "client auth"],
        },
    }
    ref, path = SIGNING_REQUESTS.get_ref(body), SIGNING_REQUESTS.build_path(name=name)
    approval = {"status": {"conditions": [{"type": "Approved", "status": "True", "reason": "Tenantry"}]}}
    await client.apply_object(
        SIGNING_REQUESTS, ownership.add_ownership_metadata(body, owner, ownership.compute_digest(ref, body))
    )
    try:
        await client.send_request(
            "PATCH", f"{path}/approval", approval, content_type=MERGE_PATCH_CONTENT_TYPE
        )
        return pki.KeyPair(
            await asyncio.wait_for(_wait_for_certificate(client, ref), SIGNING_TIMEOUT_SECONDS), key
        )
    except TimeoutError:
        raise TenantryError(
            f"signer {SIGNER_NAME} issued no certificate within {SIGNING_TIMEOUT_SECONDS} s"
        ) from None
    finally:
        if await client.get(SIGNING_REQUESTS, ref):
            await client.send_request("DELETE", path)


async def _wait_for_certificate(client: Client, ref: ObjectRef) -> str:
    async with aclosing(
        list_and_watch(client, SIGNING_REQUESTS, query={"fieldSelector": build_name_selector(ref.name)})
    ) as events:
        while True:
            event_type, obj = await anext(events)
            for request in obj["items"] if event_type == LISTED else [obj]:
                if certificate := get_nested(request, "status", "certificate"):
                    return b64decode(certificate).decode()
                if rejection := get_condition(request, "Failed") or get_condition(request, "Denied"):
                    raise TenantryError(format_condition(rejection))

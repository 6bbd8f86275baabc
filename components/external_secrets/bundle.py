"""Loads an install bundle, and verifies it against the SHA-256 digest that the stack pins."""

from pathlib import Path

from components.external_secrets.spec import BundleSpec
from components.framework.snapshot import InputSnapshot
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import Document, build_documents
from tenantry.render.remote_files import download_file, parse_pinned_values, verify_digest
from tenantry.urls import redact_url


def load_bundle(spec: BundleSpec, inputs: InputSnapshot) -> list[Document]:
    """Return the documents of the bundle `spec`. A local file is read through `inputs`.

    Raise a `TenantryError` if the bundle is unreadable or empty, or its digest is not `spec.sha256`.
    """
    source_name = spec.path or redact_url(spec.url or "")
    try:
        if spec.path:
            verify_digest(content := inputs.read_file(spec.path), spec.path, spec.sha256)
        else:
            content = download_file(spec.url or "", spec.sha256)
    except OSError as error:
        raise TenantryError(
            f"the bundle {source_name} cannot be read: {error.strerror}. Check its path."
        ) from None
    except TenantryError as error:
        raise TenantryError(f"the bundle {error}") from None
    file_name = Path(source_name).name
    if not (documents := build_documents(parse_pinned_values(content, file_name, spec.sha256), file_name)):
        raise TenantryError(f"the bundle {source_name} is empty: it contains no objects.")
    return documents

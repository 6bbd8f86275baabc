import hashlib
import re
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from components.external_secrets.bundle import load_bundle
from components.external_secrets.certificates import (
    CA_NAME,
    ServingCertificates,
    load_authority,
    renew_certificates,
)
from components.external_secrets.classify import classify_bundle
from components.external_secrets.migration import find_conversion_risk, get_name_in_release
from components.external_secrets.spec import AuthoritySpec, BundleSpec
from components.framework.snapshot import InputSnapshot
from tenantry import pki
from tenantry.errors import TenantryError
from tenantry.helm.release_storage import add_keep_policy
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.documents import Document, parse_manifest
from tenantry.kube.model.objects import ObjectRef, get_annotations
from tests.support.objects import build_object

DEV_BUNDLE = (Path(__file__).parents[2] / "stacks/dev/external-secrets.yaml").read_bytes()
WEBHOOK_URL = "https://localhost:9443"


def test_a_bundle_is_downloaded_once_and_verified_on_every_load(file_server, tmp_path):
    directory, url = file_server
    spec = BundleSpec(url=f"{url}/bundle.yaml?token=planted", sha256=hashlib.sha256(DEV_BUNDLE).hexdigest())
    (directory / "bundle.yaml").write_bytes(DEV_BUNDLE + b"# tampered")
    with pytest.raises(TenantryError, match=r"bundle\.yaml has sha256 \w+, not the pinned"):
        load_bundle(spec, InputSnapshot())
    (directory / "bundle.yaml").write_bytes(DEV_BUNDLE)
    fetched = load_bundle(spec, InputSnapshot())
    (directory / "bundle.yaml").unlink()
    assert load_bundle(spec, InputSnapshot()) == fetched

    (tmp_path / "cache/tenantry/bundles" / spec.sha256).write_text("damaged")
    with pytest.raises(TenantryError, match=r"bundle\.yaml cannot be read: HTTP Error 404"):
        load_bundle(spec, InputSnapshot())


@pytest.mark.parametrize("has_secret", [False, True])
def test_a_parsed_bundle_is_cached_unless_it_contains_a_secret(file_server, tmp_path, has_secret):
    secret_document = b"\n---\n{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: b}}"
    (bundle_file := tmp_path / "bundle.yaml").write_bytes(
        content := DEV_BUNDLE + secret_document * has_secret
    )
    spec = BundleSpec(path=str(bundle_file), sha256=hashlib.sha256(content).hexdigest())
    assert (
        load_bundle(spec, InputSnapshot())
        == load_bundle(spec, InputSnapshot())
        == parse_manifest(content, bundle_file.name)
    )
    cache_files = list(tmp_path.glob("cache/tenantry/bundles/*.json"))
    assert len(cache_files) == (not has_secret)
    for cache_file in cache_files:
        cache_file.write_bytes((cached_content := cache_file.read_bytes())[:100])
        assert load_bundle(spec, InputSnapshot()) == parse_manifest(content, bundle_file.name)
        assert cache_file.read_bytes() == cached_content


def test_an_empty_bundle_is_rejected(file_server, tmp_path):
    (tmp_path / "empty.yaml").write_bytes(b"---\n")
    with pytest.raises(TenantryError, match=r"empty\.yaml is empty"):
        load_bundle(
            BundleSpec(path=str(tmp_path / "empty.yaml"), sha256=hashlib.sha256(b"---\n").hexdigest()),
            InputSnapshot(),
        )


def test_each_object_is_classified_exactly_once():
    documents = parse_manifest(DEV_BUNDLE, "bundle")
    classified = classify_bundle(documents, "legacy", "here")
    assert (
        sorted(body["kind"] for body, _ in classified.kept)
        == ["ClusterRole"] * 4 + ["CustomResourceDefinition"] * 2
    )
    assert len(classified.webhooks) == 2
    assert len(classified.retired) == len(documents) - 8
    assert {ref.namespace for ref in classified.retired if ref.kind != "ClusterRoleBinding"} == {"legacy"}


def test_every_unclassifiable_object_is_rejected_by_name():
    webhook_type = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
    unclassifiable_objects = [
        build_object("v1", "ConfigMap", "first"),
        build_object("example.com/v1", "Deployment", "second"),
        build_object(*webhook_type, "hookless"),
        build_object(
            *webhook_type, "rooted", webhooks=[{"name": "pathless", "clientConfig": {"service": {}}}]
        ),
    ]
    with pytest.raises(TenantryError) as error:
        classify_bundle([Document(body, "b:1") for body in unclassifiable_objects], "legacy", "here")
    for expected_fragment in (
        "ConfigMap first",
        "Deployment second",
        "hookless (b:1) has no",
        "pathless has no service path",
    ):
        assert expected_fragment in str(error.value)


@pytest.mark.parametrize(
    ("stored_versions", "has_webhook", "expected"),
    [
        (["v1beta1"], True, None),
        (["v1alpha1"], False, None),
        (["v1alpha1", "v1beta1"], True, "only the old webhook can convert"),
        (["v0", "v1beta1"], False, "has v0 in status.storedVersions, and the bundle removes"),
    ],
)
def test_conversion_risk_depends_on_stored_versions_and_the_webhook(stored_versions, has_webhook, expected):
    desired = {"spec": {"versions": [{"name": "v1alpha1"}, {"name": "v1beta1"}]}}
    live = {"spec": {"conversion": {"webhook": has_webhook}}, "status": {"storedVersions": stored_versions}}
    risk = find_conversion_risk(live, desired)
    assert expected in risk if expected else risk is None


def test_object_names_follow_the_helm_release_name():
    assert get_name_in_release("external-secrets-webhook", "eso") == "eso-external-secrets-webhook"
    assert (
        get_name_in_release("external-secrets-webhook", "external-secrets-b") == "external-secrets-b-webhook"
    )


def test_the_keep_policy_is_added_idempotently_to_kept_objects():
    role = ObjectRef("rbac.authorization.k8s.io", "ClusterRole", "", "external-secrets-view")
    manifest = add_keep_policy(f"---\n{DEV_BUNDLE.decode()}", [role])
    annotated_names = [
        body["metadata"]["name"]
        for _, body in yaml_parser.parse_yaml_documents(manifest)
        if get_annotations(body)
    ]
    assert annotated_names == [
        "externalsecrets.external-secrets.io",
        "secretstores.external-secrets.io",
        role.name,
    ]
    assert add_keep_policy(manifest, [role]) == manifest


@pytest.mark.parametrize(("days_left", "is_renewed"), [(366, False), (364, True)])
def test_the_serving_certificate_is_renewed_with_365_days_left(days_left, is_renewed):
    first = renew_certificates(ServingCertificates(), WEBHOOK_URL, None)
    leaf = pki.issue_certificate(
        pki.KeyPair(first.ca_cert, first.ca_key),
        "localhost",
        timedelta(days_left),
        hosts=["localhost", "127.0.0.1"],
    )
    second = renew_certificates(replace(first, cert=leaf.cert, key=leaf.key), WEBHOOK_URL, None)
    assert (second.cert != leaf.cert) is is_renewed
    assert second.ca_cert == first.ca_cert
    assert renew_certificates(second, WEBHOOK_URL, None) == second


def test_a_renewed_ca_still_verifies_the_current_serving_certificate():
    ca = pki.create_authority(CA_NAME, pki.YEAR)
    leaf = pki.issue_certificate(ca, "localhost", 2 * pki.YEAR, hosts=["localhost", "127.0.0.1"])
    serving = renew_certificates(ServingCertificates(*ca, *leaf), WEBHOOK_URL, None)
    assert pki.get_remaining_lifetime(serving.ca_cert) > 9 * pki.YEAR
    assert serving.cert == leaf.cert
    assert pki.is_valid_for_hosts(leaf.cert, serving.ca_cert, ["localhost"])


def test_a_new_host_or_ca_gets_a_new_certificate():
    first, user_ca = (
        renew_certificates(ServingCertificates(), WEBHOOK_URL, None),
        pki.create_authority("theirs", pki.YEAR),
    )
    assert pki.is_valid_for_hosts(
        renew_certificates(first, "https://[::1]:1", None).cert, first.ca_cert, ["::1"]
    )
    second = renew_certificates(first, WEBHOOK_URL, user_ca)
    assert pki.is_valid_for_hosts(second.cert, user_ca.cert, ["localhost"])
    assert second.ca_key == "", "the key of a user-provided CA must not be stored"
    assert renew_certificates(first, WEBHOOK_URL, pki.KeyPair(user_ca.cert, "")) == ServingCertificates(
        user_ca.cert
    )


def test_a_client_certificate_needs_renewal_after_half_its_lifetime():
    ca = pki.create_authority("ca", pki.YEAR)
    assert pki.is_past_half_life(pki.issue_certificate(ca, "a", timedelta(minutes=50)).cert)
    assert not pki.is_past_half_life(pki.issue_certificate(ca, "a", timedelta(minutes=70)).cert)


def test_a_user_provided_ca_is_validated_and_its_key_is_excluded_from_the_ca_bundle():
    ca = pki.create_authority("ca", pki.YEAR)
    assert load_authority(AuthoritySpec(cert=ca.cert + ca.key), InputSnapshot()) == (ca.cert, "")
    leaf = pki.issue_certificate(ca, "leaf", pki.YEAR)
    for cert, key, expected_message in (
        (ca.cert, pki.generate_key(), "ca.key is not the key of ca.cert"),
        (leaf.cert, leaf.key, "ca.cert is not a CA's"),
        (ca.key, None, "ca.cert is not a certificate"),
        (ca.cert, "planted", "ca.key is neither a PEM string nor a readable file"),
        (pki.create_authority("ca", timedelta(20)).cert, None, "expires within 30 days"),
    ):
        with pytest.raises(TenantryError, match=re.escape(expected_message)):
            load_authority(AuthoritySpec(cert=cert, key=key), InputSnapshot())


@pytest.mark.parametrize(
    ("kind", "cause"), [("CustomResourceDefinition", "CRDs"), ("ClusterRole", "ClusterRole")]
)
def test_an_incomplete_bundle_is_rejected(kind, cause):
    with pytest.raises(TenantryError, match=f"the bundle has no {cause}"):
        classify_bundle(
            [document for document in parse_manifest(DEV_BUNDLE, "dev") if document.body["kind"] != kind],
            "legacy",
            "here",
        )

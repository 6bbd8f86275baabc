"""Reads objects of built-in kinds over HTTPS. A kubectl process costs as much as fifty such requests."""

import json
import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPSConnection

CORE, APPS, BATCH = "/api/v1", "/apis/apps/v1", "/apis/batch/v1"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
# By kubectl's name for the kind, in lower case.
COLLECTION_PATHS = {
    "namespace": CORE + "/namespaces",
    "configmap": CORE + "/namespaces/{namespace}/configmaps",
    "pod": CORE + "/namespaces/{namespace}/pods",
    "pvc": CORE + "/namespaces/{namespace}/persistentvolumeclaims",
    "persistentvolumeclaim": CORE + "/namespaces/{namespace}/persistentvolumeclaims",
    "resourcequota": CORE + "/namespaces/{namespace}/resourcequotas",
    "secret": CORE + "/namespaces/{namespace}/secrets",
    "service": CORE + "/namespaces/{namespace}/services",
    "serviceaccount": CORE + "/namespaces/{namespace}/serviceaccounts",
    "deployment": APPS + "/namespaces/{namespace}/deployments",
    "deployment.apps": APPS + "/namespaces/{namespace}/deployments",
    "job": BATCH + "/namespaces/{namespace}/jobs",
    "rolebinding": RBAC + "/namespaces/{namespace}/rolebindings",
    "crd": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
}


class ObjectReader:
    def __init__(self, control_plane):
        self.control_plane = control_plane
        self.tls = ssl.create_default_context(cafile=control_plane.directory / "ca.crt")
        self.tls.load_cert_chain(control_plane.directory / "admin.crt", control_plane.directory / "admin.key")

    def supports_kind(self, kind):
        return kind.lower() in COLLECTION_PATHS

    def get_object(self, kind, name, namespace):
        """Return the object, or None if it does not exist."""
        collection_path = COLLECTION_PATHS[kind.lower()].format(namespace=namespace)
        connection = HTTPSConnection("127.0.0.1", self.control_plane.port, context=self.tls, timeout=60)
        with closing(connection):
            connection.request("GET", f"{collection_path}/{name}")
            response = connection.getresponse()
            body = json.loads(response.read())
        # The response for an unknown path has no name, so a wrong path is not taken for a missing object.
        if response.status == HTTPStatus.NOT_FOUND and "name" in body["details"]:
            return None
        assert response.status == HTTPStatus.OK, body
        return body

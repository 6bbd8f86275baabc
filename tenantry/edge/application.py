"""KubeEdge's Application: one envelope for an API request and its response, in Go's JSON encoding."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Self

import orjson

from tenantry.edge.errors import build_status_error, get_error_status
from tenantry.edge.proxy import UpstreamRequest
from tenantry.edge.request_target import RequestTarget
from tenantry.edge.watch_filter import WatchFilter
from tenantry.kube.client.http import JSON_CONTENT_TYPE, ApiError
from tenantry.kube.model.objects import Object, get_nested

METHOD_BY_VERB = {"get": "GET", "list": "GET", "create": "POST", "update": "PUT", "updatestatus": "PUT"}
METHOD_BY_VERB |= {"delete": "DELETE", "patch": "PATCH"}


def normalize_fields(value: Any, description: str) -> Object:
    """Return `value` without nulls and with lowercase keys, as Go matches field names case-insensitively.

    Raise a 400 `ApiError` that names `description` if `value` is not a JSON object.
    """
    if not isinstance(value, dict):
        raise build_status_error(400, f"{description} is not a JSON object")
    return {key.lower(): field_value for key, field_value in value.items() if field_value is not None}


def decode_json(data: bytes | str, description: str) -> Any:
    """Decode `data`, or return {} if it is empty. Raise a 400 `ApiError` naming `description` if invalid."""
    try:
        return orjson.loads(data or b"{}")
    except orjson.JSONDecodeError:
        raise build_status_error(400, f"{description} is not valid JSON") from None


def _get_string_field(fields: Object, name: str) -> str:
    if not isinstance(value := fields.get(name.lower(), ""), str):
        raise build_status_error(400, f"{name} is not a string")
    return value


def _decode_base64_field(fields: Object, name: str) -> bytes:
    try:
        return b64decode(_get_string_field(fields, name), validate=True)
    except ValueError:
        raise build_status_error(400, f"{name} is not base64") from None


@dataclass(frozen=True)
class Application:
    node: str
    key: str = ""
    verb: str = ""
    option: bytes = b""
    body: bytes = field(default=b"", repr=False)
    subresource: str = ""
    explicit_id: str = ""
    timestamp: str = ""
    status: str = "InProcessing"

    @classmethod
    def from_content(cls, content: Any, node: str) -> Self:
        """Parse a message's `content`. The authenticated `node` overrides its Nodename field."""
        fields = normalize_fields(content, "the Application")
        key, verb, *rest = (
            _get_string_field(fields, name) for name in ("Key", "Verb", "Subresource", "ID", "Timestamp")
        )
        return cls(
            node,
            key,
            verb,
            _decode_base64_field(fields, "Option"),
            _decode_base64_field(fields, "ReqBody"),
            *rest,
        )

    @property
    def id(self) -> str:
        hash_inputs = (
            f"{self.node}{self.key}{self.verb}".encode(),
            self.option,
            self.body,
            self.subresource.encode(),
        )
        return self.explicit_id or sha256(b"".join(hash_inputs)).hexdigest()

    @property
    def target(self) -> RequestTarget:
        return RequestTarget.from_key(self.key)._replace(subresource=self.subresource)

    def build_watch_filter(self) -> WatchFilter:
        option = normalize_fields(decode_json(self.option, "Option") or {}, "Option")
        return WatchFilter.from_selectors(
            self.target,
            _get_string_field(option, "labelSelector"),
            _get_string_field(option, "fieldSelector"),
        )

    def build_request(self) -> UpstreamRequest:
        if not (method := METHOD_BY_VERB.get(self.verb)):
            raise build_status_error(400, f"unsupported Application Verb type: {self.verb}")
        target, option = self.target, decode_json(self.option, "Option") or {}
        if self.verb == "patch":
            return _build_patch_request(target, normalize_fields(option, "Option"))
        query, body = _build_query(option), None
        if self.verb == "list":
            query |= {key: [selector] for key, selector in self.build_watch_filter().query.items()}
            return UpstreamRequest(method, RequestTarget(*target[:4]).path, _flatten_query(query))
        if self.verb == "delete":
            query, body = {}, orjson.dumps(option)
        elif self.verb != "get":
            name = get_nested(decode_json(self.body, "ReqBody"), "metadata", "name") or target.name
            body = self.body
            target = target._replace(
                name=str(name), subresource="status" if self.verb == "updatestatus" else self.subresource
            )
        if self.verb == "create" and not target.subresource:
            target = target._replace(name="")
        elif not target.name:  # a delete without a name would delete the whole collection
            raise build_status_error(400, f"{self.verb} requires an object name")
        return UpstreamRequest(method, target.path, _flatten_query(query), body)

    def build_response(self, result: bytes | ApiError | None) -> Object:
        """Return the response envelope for `result`, which is a response body, an error or None.

        A rejection sets both Error, the only field that a node reads, and the human-readable Reason.
        """
        error, response_body = (result, None) if isinstance(result, ApiError) else (None, result)
        binary_fields = {"Option": self.option, "ReqBody": self.body, "RespBody": response_body}
        return {
            "ID": self.id,
            "Key": self.key,
            "Verb": self.verb,
            "Nodename": self.node,
            "Subresource": self.subresource,
            **{name: b64encode(value).decode() if value else None for name, value in binary_fields.items()},
            "Status": "Rejected" if error else "Approved",
            "Reason": str(error or ""),
            "Error": {"ErrStatus": get_error_status(error) if error else {"metadata": {}}},
            "Timestamp": self.timestamp or "0001-01-01T00:00:00Z",
        }

    def __str__(self) -> str:
        return f"{self.verb} {self.key} from {self.node} ({self.status})"


def _build_patch_request(target: RequestTarget, patch_info: Object) -> UpstreamRequest:
    subresources = patch_info.get("subresources", [])
    if not isinstance(subresources, list) or not (name := _get_string_field(patch_info, "Name")):
        raise build_status_error(400, "Option is not a PatchInfo with a Name")
    if not (patch_type := _get_string_field(patch_info, "PatchType")).isprintable():
        raise build_status_error(400, "PatchType is not a media type")
    request = UpstreamRequest(
        "PATCH", target._replace(name=name, subresource="/".join(map(str, subresources))).path
    )
    query = _flatten_query(_build_query(patch_info.get("options", {})))
    headers = {"Accept": JSON_CONTENT_TYPE, "Content-Type": patch_type}
    return replace(request, query=query, body=_decode_base64_field(patch_info, "Data"), headers=headers)


def _build_query(option: Any) -> dict[str, list[Any]]:
    if not isinstance(option, dict):
        raise build_status_error(400, "Option is not a JSON object")
    parameters = (
        (key, value) for key, value in option.items() if value and key not in ("kind", "apiVersion", "watch")
    )
    return {key: value if isinstance(value, list) else [value] for key, value in parameters}


def _flatten_query(query: dict[str, list[Any]]) -> list[tuple[str, str]]:
    return [
        (key, "true" if value is True else str(value)) for key, values in query.items() for value in values
    ]

"""Generates objects from a set of choices, and random edits to those choices and to live objects."""

from base64 import b64encode

from tests.support.objects import build_crd, build_object

HAND_EDIT_KEY = "added-by-hand"
PORTS = [
    {"name": "http", "port": 80},
    {"name": "dns", "port": 53, "protocol": "UDP"},
    {"name": "tcp", "port": 53},
]
FIELD_REF = {"fieldRef": {"fieldPath": "metadata.name"}}
OMITTED = object()
# The values that each choice can have. None is sent as a null.
METADATA_CHOICES = {"label": [OMITTED, "a", "b", None], "annotation": [OMITTED, "a", "b", None]}
POD_CHOICES = METADATA_CHOICES | {
    "image": ["web:1", "web:2"],
    "args": [OMITTED, ["a"], ["a", "b"], ["b", "a"], None],
    "env": [
        [],
        [{"name": "A", "value": "1"}],
        [{"name": "A", "valueFrom": FIELD_REF}],
        [{"name": "B"}, {"name": "A", "value": "2"}],
    ],
    "resources": [
        OMITTED,
        {},
        {"limits": {"cpu": "1", "memory": "64Mi"}},
        {"limits": {"cpu": None, "memory": "1024Mi"}},
        {"requests": {"cpu": "0.5"}},
    ],
    "probe": [
        OMITTED,
        None,
        {"httpGet": {"port": 80}},
        {"tcpSocket": {"port": 80}, "periodSeconds": 3},
        {"exec": {"command": ["true"]}},
    ],
    "container_ports": [
        OMITTED,
        [{"containerPort": 80}],
        [{"containerPort": 81, "name": "a"}, {"containerPort": 80, "name": "b"}],
    ],
    "sidecar": [[], [{"name": "sidecar", "image": "side:1"}], [{"name": "other", "image": "side:2"}]],
    "volumes": [
        OMITTED,
        [],
        [{"name": "v", "emptyDir": {}}],
        [{"name": "v", "configMap": {"name": "c"}}],
        [{"name": "v", "secret": {"secretName": "s"}}],
    ],
    "node_selector": [OMITTED, {"a": "1"}, {"a": "2", "b": "1"}, {"b": "1"}],
    "security": [OMITTED, {}, {"runAsUser": 1}, {"runAsUser": 2, "fsGroup": 3}],
    "host_pid": [OMITTED, True, False],
}
CHOICES_BY_KIND = {
    "Deployment": POD_CHOICES
    | {
        "strategy": [
            OMITTED,
            {"type": "Recreate"},
            {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}},
        ]
    },
    "StatefulSet": POD_CHOICES
    | {
        "strategy": [
            OMITTED,
            {"type": "OnDelete"},
            {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}},
        ]
    },
    "Job": METADATA_CHOICES
    | {"image": ["task:1", "task:2"], "backoff": [OMITTED, 1, 2], "env": POD_CHOICES["env"]},
    "Service": METADATA_CHOICES
    | {
        "ports": [
            PORTS[:1],
            PORTS[:2],
            PORTS[1::-1],
            [PORTS[0] | {"port": 81}],
            [PORTS[0] | {"targetPort": 8080}],
        ],
        "type": [OMITTED, "ClusterIP", "NodePort"],
        "affinity": [OMITTED, "ClientIP", "None"],
        "selector": [OMITTED, {"a": "1"}, {"a": "1", "b": "2"}, {"b": "3"}],
    },
    "Secret": METADATA_CHOICES | {"first": [OMITTED, "one", "two", None], "second": [OMITTED, "three", ""]},
    "Widget": METADATA_CHOICES
    | {
        "size": [OMITTED, 0, 2, None],
        "retry": [OMITTED, {}, {"limit": "3"}, {"limit": "4", "delay": "1"}, {"limit": None}, None],
        "access": [OMITTED, {"zone": "a"}, {"zone": "b", "enabled": False}],
        "items": [OMITTED, [], [{"name": "a"}], [{"name": "b", "weight": 2}, {"name": "a", "weight": 3}]],
        "tags": [OMITTED, ["a", "b"], ["b"]],
        "free": [OMITTED, {"a": {"b": 1}}, {"a": {"c": [1]}}, {"a": {}}],
    },
}
# A declared field that every object of the kind has, with another value for it.
DECLARED_FIELD_BY_KIND = {
    "Deployment": ("/spec/template/spec/containers/0/image", "edited:1"),
    "StatefulSet": ("/spec/template/spec/containers/0/image", "edited:1"),
    "Job": ("/spec/parallelism", 3),
    "Service": ("/spec/ports/0/port", 999),
    "Secret": ("/data/base", "ZWRpdGVk"),
    "Widget": ("/spec/base", "edited"),
}
UNDECLARED_FIELD_BY_KIND = {
    "Deployment": ("/spec/progressDeadlineSeconds", 77),
    "StatefulSet": ("/spec/minReadySeconds", 7),
    "Secret": (f"/data/{HAND_EDIT_KEY}", "eA=="),
    "Widget": ("/spec/manual", "x"),
}


def build_widget_crd(group):
    string, integer = {"type": "string"}, {"type": "integer"}
    item = {
        "type": "object",
        "required": ["name"],
        "properties": {"name": string, "weight": integer | {"default": 1}},
    }
    properties = {
        "base": string,
        "manual": string,
        "size": integer,
        "retry": {"type": "object", "additionalProperties": string},
        "access": {
            "type": "object",
            "properties": {"zone": string, "enabled": {"type": "boolean", "default": True}},
        },
        "items": {
            "type": "array",
            "items": item,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["name"],
        },
        "tags": {"type": "array", "items": string},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    }
    return build_crd(group, {"type": "object", "properties": properties})


def generate_choices(kind, random):
    return {key: random.choice(values) for key, values in CHOICES_BY_KIND[kind].items()}


def edit_choices(kind, choices, random):
    """Return `choices` with up to three chosen again."""
    keys = random.sample(sorted(choices), random.randint(0, 3))
    return choices | {key: random.choice(CHOICES_BY_KIND[kind][key]) for key in keys}


def generate_hand_edit(kind, random):
    """Return a JSON patch that changes or removes a declared field of a `kind` object, or adds one."""
    fields = [
        DECLARED_FIELD_BY_KIND[kind],
        (f"/metadata/labels/{HAND_EDIT_KEY}", "x"),
        ("/metadata/labels/base", "edited"),
    ]
    fields += [UNDECLARED_FIELD_BY_KIND[kind]] if kind in UNDECLARED_FIELD_BY_KIND else []
    operations = [{"op": "add", "path": path, "value": value} for path, value in fields]
    return [random.choice([*operations, {"op": "remove", "path": "/metadata/annotations/base"}])]


def build_generated_object(kind, name, group, choices):
    """Return the `kind` object `name` for `choices`, without a namespace. `group` is that of the Widgets."""
    metadata = {
        "labels": {"base": "x", "extra": choices["label"]},
        "annotations": {"base": "x", "extra": choices["annotation"]},
    }
    api_version = {"Service": "v1", "Secret": "v1", "Job": "batch/v1", "Widget": f"{group}.example.com/v1"}
    body = build_object(api_version.get(kind, "apps/v1"), kind, name, None, metadata)
    if kind == "Secret":
        data = {"base": "x", "first": choices["first"], "second": choices["second"]}
        body["data"] = {
            key: b64encode(value.encode()).decode() if isinstance(value, str) else value
            for key, value in data.items()
        }
    else:
        body["spec"] = _build_spec(kind, name, choices)
    return _drop_omitted(body)


def _build_spec(kind, name, choices):
    if kind == "Widget":
        return {"base": "x"} | {key: value for key, value in choices.items() if key not in METADATA_CHOICES}
    if kind == "Service":
        return {key: choices[key] for key in ("ports", "type", "selector")} | {
            "sessionAffinity": choices["affinity"]
        }
    container = {
        "name": "main",
        "image": choices["image"],
        "env": [{"name": "BASE", "value": "x"}, *choices["env"]],
    }
    if kind == "Job":
        template = {"spec": {"containers": [container], "restartPolicy": "Never"}}
        return {"suspend": True, "parallelism": 1, "backoffLimit": choices["backoff"], "template": template}
    container |= {
        "args": choices["args"],
        "resources": choices["resources"],
        "readinessProbe": choices["probe"],
        "ports": choices["container_ports"],
    }
    pod_spec = {
        "containers": [container, *choices["sidecar"]],
        "volumes": choices["volumes"],
        "nodeSelector": choices["node_selector"],
        "securityContext": choices["security"],
        "hostPID": choices["host_pid"],
    }
    return {
        "replicas": 0,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec},
        "strategy" if kind == "Deployment" else "updateStrategy": choices["strategy"],
    } | ({"paused": True} if kind == "Deployment" else {"serviceName": name})


def _drop_omitted(value):
    if isinstance(value, dict):
        return {key: _drop_omitted(item) for key, item in value.items() if item is not OMITTED}
    return [_drop_omitted(item) for item in value] if isinstance(value, list) else value

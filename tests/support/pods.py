"""A pod that meets the restricted Pod Security Standard, and edits that may violate it."""

import copy

from tests.support.objects import build_object

CONTAINER = {
    "name": "main",
    "image": "example.com/web:1",
    "resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "64Mi"}},
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
POD_SPEC = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [CONTAINER],
    "initContainers": [CONTAINER | {"name": "init", "restartPolicy": "Always"}],
}
SECURITY_PROFILES = [
    {"type": "RuntimeDefault"},
    {"type": "Unconfined"},
    {"type": "Localhost", "localhostProfile": "p"},
]
SHARED_SECURITY_CONTEXT_VALUES = {
    "runAsNonRoot": [None, True, False],
    "runAsUser": [0, 1000],
    "seccompProfile": [None, *SECURITY_PROFILES],
    "appArmorProfile": SECURITY_PROFILES,
    "seLinuxOptions": [
        {"type": "container_engine_t"},
        {"type": "spc_t"},
        {"user": "u"},
        {"role": "r"},
        {"level": "s0"},
    ],
}
CONTAINER_VALUES_BY_PATH = {
    ("securityContext",): [None, {"privileged": True}],
    **{("securityContext", key): values for key, values in SHARED_SECURITY_CONTEXT_VALUES.items()},
    ("securityContext", "privileged"): [False],
    ("securityContext", "allowPrivilegeEscalation"): [None, True],
    ("securityContext", "procMount"): ["Default", "Unmasked"],
    ("securityContext", "capabilities", "drop"): [None, ["all"], ["NET_RAW"]],
    ("securityContext", "capabilities", "add"): [["NET_BIND_SERVICE"], ["CHOWN"], ["NET_RAW"], ["CAP_CHOWN"]],
    ("ports",): [[{"containerPort": 80, "hostPort": port}] for port in (0, 80)],
    ("livenessProbe",): [{"httpGet": {"port": 80, "host": host}} for host in ("", "localhost")],
    ("startupProbe",): [{"tcpSocket": {"port": 80, "host": "127.0.0.1"}}],
    ("lifecycle",): [{"preStop": {"httpGet": {"port": 80, "host": "localhost"}}}],
}
SYSCTLS = ["kernel.shm_rmid_forced", "kernel.msgmax", "net.ipv4.tcp_rmem", "net.ipv4.tcp_keepalive_time"]
SYSCTLS += ["net.ipv4.ip_local_reserved_ports", "net/ipv4/tcp_syncookies", "net.core.somaxconn"]
VOLUMES = [{}, {"emptyDir": {}}, {"hostPath": {"path": "/"}}, {"nfs": {"server": "localhost", "path": "/"}}]
VOLUMES += [{"secret": {"secretName": "s"}}, {"csi": {"driver": "d"}}, {"gitRepo": {"repository": "r"}}]
EDITS = [
    *(
        (("spec", name), value)
        for name in ("hostNetwork", "hostPID", "hostIPC", "hostUsers")
        for value in (True, False)
    ),
    (("spec", "os"), {"name": "linux"}),
    *(
        (("spec", "securityContext", key), value)
        for key, values in SHARED_SECURITY_CONTEXT_VALUES.items()
        for value in values
    ),
    *((("spec", "securityContext", "sysctls"), [{"name": name, "value": "1"}]) for name in SYSCTLS),
    *((("spec", "volumes"), [{"name": "v", **source}]) for source in VOLUMES),
    *(
        (("metadata", "annotations", "container.apparmor.security.beta.kubernetes.io/main"), value)
        for value in ("runtime/default", "localhost/p", "unconfined")
    ),
    *(
        (("spec", container_field, 0, *path), value)
        for container_field in ("containers", "initContainers")
        for path, values in CONTAINER_VALUES_BY_PATH.items()
        for value in values
    ),
]
# The API server accepts the edits of each combination only together.
WINDOWS_EDITS = [(("spec", "os"), {"name": "windows"}), (("spec", "securityContext", "seccompProfile"), None)]
WINDOWS_EDITS += [
    (("spec", container_field, 0, "securityContext"), None)
    for container_field in ("containers", "initContainers")
]
COMBINED_EDITS = [
    WINDOWS_EDITS,
    [
        *WINDOWS_EDITS,
        (("spec", "hostNetwork"), True),
        (("spec", "securityContext", "windowsOptions"), {"hostProcess": True}),
    ],
    [(("spec", "hostUsers"), False), (("spec", "containers", 0, "securityContext", "procMount"), "Unmasked")],
]


def build_pod(*edits):
    spec = {key: copy.deepcopy(value) for key, value in POD_SPEC.items()}
    pod = build_object("v1", "Pod", "p", "shop", spec=spec)
    for (*path, last_key), value in edits:
        parent = pod
        for segment in path:
            parent = parent[segment] if isinstance(segment, int) else parent.setdefault(segment, {})
        parent[last_key] = copy.deepcopy(value)
        if value is None:
            del parent[last_key]
    return pod

"""The Pod Security Standards, as Pod Security Admission enforces them in Kubernetes 1.34."""

from collections.abc import Callable, Iterator
from functools import partial

from policies.pods import PodTemplate, find_pod_templates, may_have_pods
from policies.rule import Context, Finding, Rule, get_list, iterate_entries
from tenantry.kube.model.objects import Object, get_nested

PodCheck = Callable[[PodTemplate], Iterator[Finding]]
BASELINE_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
SAFE_SYSCTLS = (
    "kernel.shm_rmid_forced",
    *(
        f"net.ipv4.ip_{name}"
        for name in ("local_port_range", "local_reserved_ports", "unprivileged_port_start")
    ),
    *(f"net.ipv4.tcp_{name}" for name in ("syncookies", "fin_timeout", "rmem", "wmem")),
    *(f"net.ipv4.tcp_keepalive_{name}" for name in ("time", "intvl", "probes")),
    "net.ipv4.ping_group_range",
)
ALLOWED_PROFILE_TYPES = ("RuntimeDefault", "Localhost")
SELINUX_TYPES = ("", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")
# By securityContext field: the values allowed if it is set, and the message for any other value.
ALLOWED_SECURITY_VALUES: dict[tuple[str, ...], tuple[tuple[object, ...], str]] = {
    ("privileged",): ((False,), "makes the container privileged"),
    ("windowsOptions", "hostProcess"): ((False,), "runs the container as a host process"),
    ("procMount",): (("Default",), "unmasks /proc"),
    ("seccompProfile", "type"): (ALLOWED_PROFILE_TYPES, "disables seccomp"),
    ("appArmorProfile", "type"): (ALLOWED_PROFILE_TYPES, "disables AppArmor"),
    ("seLinuxOptions", "type"): (SELINUX_TYPES, "is not a container's SELinux type"),
    ("seLinuxOptions", "user"): (("",), "sets an SELinux user"),
    ("seLinuxOptions", "role"): (("",), "sets an SELinux role"),
}
APPARMOR_ANNOTATION_PREFIX = "container.apparmor.security.beta.kubernetes.io/"
HANDLER_PATHS = (
    *((f"{name}Probe",) for name in ("liveness", "readiness", "startup")),
    *(("lifecycle", name) for name in ("postStart", "preStop")),
)
ALLOWED_VOLUME_KEYS = {
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "projected",
}
ALLOWED_VOLUME_KEYS |= {"persistentVolumeClaim", "secret", "hostPath"}  # the baseline rule rejects hostPath
REMOVE_REMEDY = "Remove it"


def _check_host_access(pod: PodTemplate) -> Iterator[Finding]:
    for name in ("hostNetwork", "hostPID", "hostIPC"):
        if pod.get_spec_field(name):
            yield Finding(f"{pod.path_prefix}spec.{name}", "shares a host namespace", REMOVE_REMEDY)
    for field_path, volume in pod.iterate_entries("volumes"):
        if volume.get("hostPath") is not None:
            yield Finding(
                f"{field_path}.hostPath", "mounts a host path", "Use a PersistentVolumeClaim or an emptyDir"
            )
    for field_path, container in pod.containers:
        for port_path, port in iterate_entries(container, field_path, "ports"):
            if port.get("hostPort"):
                yield Finding(f"{port_path}.hostPort", "opens a host port", "Use a Service")
        for path in (
            (*handler, action, "host") for handler in HANDLER_PATHS for action in ("httpGet", "tcpSocket")
        ):
            if get_nested(container, *path):
                yield Finding(
                    ".".join((field_path, *path)), "makes the kubelet connect to another host", REMOVE_REMEDY
                )


def _check_security_context(pod: PodTemplate) -> Iterator[Finding]:
    for path, (allowed_values, message) in ALLOWED_SECURITY_VALUES.items():
        yield from (
            Finding(field_path, message, REMOVE_REMEDY)
            for field_path, field_value in pod.iterate_security_settings(*path)
            if field_value not in (None, *allowed_values)
        )
    for field_path, added_capabilities in pod.iterate_security_settings("capabilities", "add"):
        if any(name not in BASELINE_CAPABILITIES for name in get_list(added_capabilities)):
            yield Finding(field_path, "adds a capability beyond the default set", "Remove that capability")
    for field_path, sysctl in pod.iterate_entries("securityContext", "sysctls"):
        if sysctl.get("name") not in SAFE_SYSCTLS:
            yield Finding(f"{field_path}.name", "is not a safe sysctl", REMOVE_REMEDY)
    annotations = get_nested(pod.template, "metadata", "annotations")
    for key, value in annotations.items() if isinstance(annotations, dict) else ():
        is_confined = value in (None, "", "runtime/default") or str(value).startswith("localhost/")
        if key.startswith(APPARMOR_ANNOTATION_PREFIX) and not is_confined:
            yield Finding(f"{pod.path_prefix}metadata.annotations.{key}", "disables AppArmor", REMOVE_REMEDY)


def _check_volume_types(pod: PodTemplate) -> Iterator[Finding]:
    for field_path, volume in pod.iterate_entries("volumes"):
        for key in sorted(key for key in volume.keys() - ALLOWED_VOLUME_KEYS if volume[key] is not None):
            yield Finding(f"{field_path}.{key}", "is a restricted volume type", "Use a PersistentVolumeClaim")


def _check_non_root(pod: PodTemplate) -> Iterator[Finding]:
    yield from (
        Finding(field_path, "is root", "Use a non-root user")
        for field_path, user in pod.iterate_security_settings("runAsUser")
        if user == 0
    )
    yield from (
        Finding(field_path, "allows root", "Set it to true")
        for field_path, value in pod.iterate_security_settings("runAsNonRoot")
        if value is False
    )
    yield from _require_security_field(pod, "Set it to true, on the container or the pod", "runAsNonRoot")


def _check_least_privilege(pod: PodTemplate) -> Iterator[Finding]:
    if pod.get_spec_field("os", "name") == "windows":
        return
    yield from _require_security_field(
        pod, "Set it to RuntimeDefault, on the container or the pod", "seccompProfile", "type"
    )
    for container_path, container in pod.containers:
        field_path, security_context = f"{container_path}.securityContext", container.get("securityContext")
        if (allows_escalation := get_nested(security_context, "allowPrivilegeEscalation")) is not False:
            yield Finding(
                f"{field_path}.allowPrivilegeEscalation",
                "is not false",
                "Set it to false",
                allows_escalation is None,
            )
        if "ALL" not in get_list(security_context, "capabilities", "drop"):
            dropped_capabilities = get_nested(security_context, "capabilities", "drop")
            yield Finding(
                f"{field_path}.capabilities.drop",
                "does not include ALL",
                "Set it to [ALL]",
                dropped_capabilities is None,
            )
        if any(name != "NET_BIND_SERVICE" for name in get_list(security_context, "capabilities", "add")):
            yield Finding(
                f"{field_path}.capabilities.add", "has more than NET_BIND_SERVICE", "Remove the others"
            )


def _require_security_field(pod: PodTemplate, remedy: str, *path: str) -> Iterator[Finding]:
    """Yield a finding for each container if neither it nor `pod` sets the securityContext field `path`."""
    (_, pod_value), *container_values = pod.iterate_security_settings(*path)
    if pod_value is None:
        yield from (
            Finding(field_path, "is not set", remedy, True)
            for field_path, value in container_values
            if value is None
        )


def _run_pod_checks(checks: tuple[PodCheck, ...], obj: Object, _context: Context) -> Iterator[Finding]:
    return (finding for pod in find_pod_templates(obj) for check in checks for finding in check(pod))


RULES = [
    Rule(
        "pod-security-baseline",
        "Pods meet the baseline Pod Security Standard.",
        "mandatory",
        partial(_run_pod_checks, (_check_host_access, _check_security_context)),
        may_have_pods,
    ),
    Rule(
        "pod-security-restricted",
        "Pods meet the requirements that the restricted Pod Security Standard adds to the baseline.",
        "advisory",
        partial(_run_pod_checks, (_check_volume_types, _check_non_root, _check_least_privilege)),
        may_have_pods,
    ),
]

import pytest
import yaml

from tenantry.kube.model.conditions import ReadinessStatus
from tenantry.kube.model.health_check import evaluate_health_check
from tenantry.kube.model.object_rules import HealthCheck
from tenantry.kube.model.objects import ApiResource
from tenantry.kube.model.readiness import compute_readiness, get_pod_error

AVAILABLE = "observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 2"
STALLED = "conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]"
GATEWAY, ACCEPTED = "gateway.networking.k8s.io", "{type: Accepted, status: 'True'}"
PARENT = f"{{parentRef: {{name: a}}, conditions: [{ACCEPTED}]}}"
CASES = [
    ("apps/Deployment", "replicas: 2", AVAILABLE, "READY"),
    ("apps/Deployment", "replicas: 2", f"{AVAILABLE}, observedGeneration: 1", "IN_PROGRESS"),
    ("apps/Deployment", "replicas: 2", f"{AVAILABLE}, updatedReplicas: 1", "IN_PROGRESS"),
    ("apps/Deployment", "replicas: 2", f"{AVAILABLE}, replicas: 3", "IN_PROGRESS"),
    ("apps/Deployment", "replicas: 2", f"{AVAILABLE}, {STALLED}", "FAILED"),
    ("apps/Deployment", "replicas: 2", f"{AVAILABLE}, {STALLED}, observedGeneration: 1", "IN_PROGRESS"),
    ("apps/Deployment", "replicas: 2, paused: true", "observedGeneration: 2", "READY"),
    ("apps/Deployment", "replicas: 0", "", "IN_PROGRESS"),
    ("apps/StatefulSet", "replicas: 2", f"{AVAILABLE}, updatedReplicas: 1", "IN_PROGRESS"),
    (
        "apps/StatefulSet",
        "replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}",
        f"{AVAILABLE}, updatedReplicas: 1",
        "READY",
    ),
    (
        "apps/StatefulSet",
        "replicas: 2, updateStrategy: {type: OnDelete}",
        f"{AVAILABLE}, updatedReplicas: 0",
        "READY",
    ),
    (
        "apps/DaemonSet",
        "",
        "observedGeneration: 2, desiredNumberScheduled: 1, numberAvailable: 1",
        "IN_PROGRESS",
    ),
    ("apps/DaemonSet", "", "observedGeneration: 2, desiredNumberScheduled: 0", "READY"),
    ("apps/ReplicaSet", "replicas: 3", AVAILABLE, "IN_PROGRESS"),
    ("batch/Job", "", "active: 1", "IN_PROGRESS"),
    ("batch/Job", "suspend: true", "", "READY"),
    ("batch/Job", "", "conditions: [{type: Failed, status: 'True'}]", "FAILED"),
    ("/Pod", "", "phase: Running", "IN_PROGRESS"),
    ("/Pod", "", "phase: Failed", "FAILED"),
    ("/Pod", "", "phase: Succeeded", "READY"),
    ("/PersistentVolumeClaim", "", "phase: Lost", "FAILED"),
    ("/Service", "type: LoadBalancer", "loadBalancer: {}", "IN_PROGRESS"),
    ("/Service", "type: ClusterIP", "", "READY"),
    ("apiextensions.k8s.io/CustomResourceDefinition", "", "conditions: null", "IN_PROGRESS"),
    (
        "apiextensions.k8s.io/CustomResourceDefinition",
        "",
        "conditions: [{type: NamesAccepted, status: 'False'}]",
        "FAILED",
    ),
    ("policy/PodDisruptionBudget", "", "observedGeneration: 1", "IN_PROGRESS"),
    ("policy/PodDisruptionBudget", "", "observedGeneration: 2, disruptionsAllowed: 0", "READY"),
    (
        "policy/PodDisruptionBudget",
        "",
        "observedGeneration: 2, conditions: [{type: DisruptionAllowed, reason: SyncFailed}]",
        "IN_PROGRESS",
    ),
    (f"{GATEWAY}/GatewayClass", "", f"conditions: [{ACCEPTED}]", "READY"),
    (
        f"{GATEWAY}/Gateway",
        "",
        f"conditions: [{ACCEPTED}, {{type: Programmed, status: 'False'}}]",
        "IN_PROGRESS",
    ),
    (f"{GATEWAY}/Gateway", "", f"conditions: [{ACCEPTED}, {{type: Programmed, status: 'True'}}]", "READY"),
    (
        f"{GATEWAY}/Gateway",
        "",
        f"conditions: [{ACCEPTED}, {{type: Programmed, status: 'True', observedGeneration: 1}}]",
        "IN_PROGRESS",
    ),
    (f"{GATEWAY}/HTTPRoute", "parentRefs: [{name: a}]", f"parents: [{PARENT}]", "READY"),
    (f"{GATEWAY}/HTTPRoute", "parentRefs: [{name: a}, {name: b}]", f"parents: [{PARENT}]", "UNVERIFIED"),
    (
        f"{GATEWAY}/HTTPRoute",
        "parentRefs: [{name: a}]",
        f"parents: [{PARENT.replace('True', 'False')}]",
        "IN_PROGRESS",
    ),
    ("argoproj.io/Rollout", "", "observedGeneration: '2', phase: Healthy", "READY"),
    ("argoproj.io/Rollout", "", "observedGeneration: '1', phase: Healthy", "IN_PROGRESS"),
    ("argoproj.io/Rollout", "", "observedGeneration: '2', phase: Paused", "IN_PROGRESS"),
    ("argoproj.io/Rollout", "", "observedGeneration: '2', phase: Degraded", "FAILED"),
    ("x.io/Widget", "", "", "UNVERIFIED"),
    ("x.io/Widget", "", "conditions: odd", "UNVERIFIED"),
    ("x.io/Widget", "", "observedGeneration: 2", "READY"),
    (
        "x.io/Widget",
        "",
        "observedGeneration: 2, conditions: [{type: Reconciling, status: 'True'}]",
        "IN_PROGRESS",
    ),
    ("x.io/Widget", "", "conditions: [{type: Ready, status: 'True', observedGeneration: 1}]", "IN_PROGRESS"),
    ("x.io/Widget", "", "observedGeneration: 1", "IN_PROGRESS"),
    ("x.io/Widget", "", "conditions: [{type: Ready, status: 'False'}]", "IN_PROGRESS"),
    ("x.io/Widget", "", "conditions: [{type: Ready, status: 'True'}]", "UNCONFIRMED"),
    ("x.io/Widget", "", "observedGeneration: 2, conditions: [{type: Ready, status: 'True'}]", "READY"),
    ("x.io/Widget", "", "conditions: [{type: Stalled, status: 'True'}]", "FAILED"),
]


@pytest.mark.parametrize(("kind", "spec", "status", "expected_status"), CASES)
def test_readiness(kind, spec, status, expected_status):
    group, name = kind.split("/")
    obj = yaml.safe_load(f"{{metadata: {{generation: 2}}, spec: {{{spec}}}, status: {{{status}}}}}")
    assert (
        compute_readiness(ApiResource(group, "v1", name, "", True, True), obj).status
        is ReadinessStatus[expected_status]
    )


@pytest.mark.parametrize(
    ("status", "expected_error"),
    [
        ("containerStatuses: [{name: a, state: {waiting: {reason: ContainerCreating}}}]", None),
        (
            "initContainerStatuses: [{name: a, state: {waiting: {reason: CrashLoopBackOff}}}]",
            "container a: CrashLoopBackOff",
        ),
        (
            "containerStatuses: [{name: a, state: {terminated: {reason: Error, exitCode: 3, message: log}}}]",
            "container a: Error: exit code 3",
        ),
        (
            "conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]",
            "PodScheduled is False (Unschedulable)",
        ),
    ],
)
def test_pod_error_is_derived_from_status(status, expected_error):
    assert get_pod_error(yaml.safe_load(f"status: {{{status}}}")) == expected_error


@pytest.mark.parametrize(
    ("expression", "detail"),
    [
        ("status.phase == 'Up'", "is not true"),
        ("status.state == 'Up'", "reads the missing field 'state'"),
        ("status.phase + 1 == 2", "cannot be evaluated"),
    ],
)
def test_a_health_check_that_is_not_true_reports_the_cause(expression, detail):
    readiness = evaluate_health_check(HealthCheck(expression), {"metadata": {}, "status": {"phase": "Down"}})
    assert readiness.status is ReadinessStatus.IN_PROGRESS
    assert f"`{expression}` {detail}" in readiness.detail

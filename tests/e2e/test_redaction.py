"""Secret values are redacted even if a chart transforms them or copies them out of a Secret (promise 8)."""

import json

from tests.support.charts import run_tenantry, write_chart
from tests.support.objects import build_config_map, build_object, wait_until

SETTINGS_TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  tag: {{ .Values.tag }}
  upper: {{ upper .Values.passphrase | quote }}
  wrapped: {{ wrap 6 .Values.passphrase | quote }}
  copied: {{ .Values.plainPassword }}
  shouted: {{ upper .Values.plainPassword }}
  read: {{ (lookup "v1" "Secret" .Release.Namespace "theirs").data.key | b64dec | upper }}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ .Values.plainPassword }} }
{{- if eq .Values.tag "fail" }}{{ fail (print "invalid value " (upper .Values.passphrase)) }}{{ end }}
"""


def create_warning_policy(hub, namespace):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    validation = {
        "expression": "!has(object.data.upper)",
        "messageExpression": "'found ' + object.data.upper + ' and ' + object.data.copied",
    }
    policy = {
        "matchConstraints": {"namespaceSelector": selector, "resourceRules": [rule]},
        "validations": [validation],
    }
    binding = {"policyName": namespace, "validationActions": ["Warn"]}
    hub.create(
        build_object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", namespace, spec=policy),
        build_object(
            "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", namespace, spec=binding
        ),
    )
    probe = json.dumps(build_config_map("probe", namespace, upper="a", copied="b"))
    wait_until(lambda: "found a" in hub.run("create", "--dry-run=server", "-f", "-", stdin=probe).stderr)


def test_no_output_has_a_transformed_secret_or_a_copy_of_secret_data(project, hub, ns):
    hub.require_version(30, "ValidatingAdmissionPolicy")
    create_warning_policy(hub, ns)
    write_chart(project.directory / "chart", {"templates/settings.yaml": SETTINGS_TEMPLATE})

    def declare_app(tag, passphrase, password):
        target = {"project": "hub:a", "namespace": ns}
        answers = [{"values": {"tag": tag, "plainPassword": password}}]
        project.configure_stack(
            apps={"web": {"chart": {"path": "chart"}, "targets": [target], "answers": answers}}
        )
        project.run_pulumi(
            "config",
            "set",
            "--secret",
            "--path",
            "tenantry:apps.web.answers[0].values.passphrase",
            passphrase,
        )

    hub.create(build_object("v1", "Secret", "theirs", ns, stringData={"key": "zqe-third"}))
    declare_app("v1", "zqa1 zqa2 zqa3", "zqb-first")
    output = project.up()
    hub.patch_object(
        "configmap", "settings", {"data": {"upper": "ZQA1 edited", "copied": "edited", "tag": "v0"}}, ns
    )
    status_output = run_tenantry(project, "status")
    output += status_output + project.run_pulumi("refresh", "--yes", "--skip-preview")
    hub.patch_object("secret", "theirs", {"stringData": {"key": "zqe-fourth"}}, ns)
    declare_app("v2", "zqc1 zqc2 zqc3", "zqd-second")
    update_output = project.up(
        TENANTRY_PLAN="full", TENANTRY_PLAN_JSON="plan.json", TENANTRY_PLAN_MARKDOWN="plan.md"
    )
    history_output = run_tenantry(project, "history", "web", "1", "2")
    output += (
        update_output
        + history_output
        + (project.directory / "plan.json").read_text()
        + (project.directory / "plan.md").read_text()
    )
    declare_app("fail", "zqc1 zqc2 zqc3", "zqd-second")
    error_output = project.preview(fails=True)

    assert hub.get("configmap", "settings", ns)["data"]["upper"] == "ZQC1 ZQC2 ZQC3"
    assert 'data.tag: "v0" => "v1"' in status_output and "data.upper: (secret) => (secret)" in status_output
    assert 'data.tag: "v0" => "v2"' in update_output and "found (secret) and (secret)" in update_output
    assert 'tag: "v1" => "v2"' in history_output and "plainPassword: (secret) => (secret)" in history_output
    assert "invalid value (secret)" in error_output
    for marker in ("zqa", "zqb", "zqc", "zqd", "zqe"):
        assert (
            f"{marker}1" not in (output + error_output).lower()
            and f"{marker}-" not in (output + error_output).lower()
        )

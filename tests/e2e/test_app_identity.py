"""An installed release keeps its generated values, even if its stack key changes or its record is deleted."""

from base64 import b64decode

from tests.support.charts import build_hook, write_chart
from tests.support.objects import build_claim, build_job, wait_until

GENERATED_VALUES_TEMPLATE = """
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ randAlphaNum 20 | quote }}, url: "{{ randAlphaNum 9 }}@{{ .Values.host }}.test"}
{{- if not (lookup "v1" "ConfigMap" .Release.Namespace "seed") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: seed}
data: {seed: {{ randAlphaNum 20 | quote }}, tag: {{ .Values.tag }} }
{{- end }}
"""


def test_a_deleted_record_or_a_renamed_key_reinstalls_nothing(project, hub, name):
    jobs = [build_hook("initialize", "post-install"), build_job("once", None, ttlSecondsAfterFinished=0)]
    write_chart(
        project.directory / "chart",
        {"templates/generated.yaml": GENERATED_VALUES_TEMPLATE, "templates/jobs.yaml": jobs},
    )
    app, namespace = {"chart": {"path": "chart"}, "targets": ["hub:a"], "timeout": 30}, f"{name}-a"

    def get_release_state():
        data = [
            hub.get(kind, object_name, namespace)["data"]
            for kind, object_name in (("secret", "login"), ("configmap", "seed"))
        ]
        return data, hub.get_uid("job", "initialize", namespace)

    project.configure_stack(apps={name: app})
    project.up()
    installed_state = get_release_state()
    wait_until(lambda: not hub.get("job", "once", namespace))

    hub("-n", namespace, "delete", "secrets", "--all")
    assert "create Job" not in project.up()
    assert get_release_state() == installed_state
    assert hub.get("secret", f"tenantry.{namespace}", namespace)

    project.configure_stack(apps={"renamed": app, name: app | {"targets": ["hub:b"]}})
    assert f"Add `name: {name}`" in project.up(fails=True)
    project.configure_stack(apps={"renamed": app | {"name": name}})
    assert "to roll" not in project.up()
    assert get_release_state() == installed_state

    hub("-n", namespace, "delete", "secret", f"tenantry.{namespace}")
    project.configure_stack(apps={name: app | {"answers": [{"values": {"host": "moved"}}]}})
    project.up()
    login_data = hub.get("secret", "login", namespace)["data"]
    assert login_data["password"] == installed_state[0][0]["password"]
    assert b64decode(login_data["url"]).endswith(b"@moved.test")
    assert hub.get_uid("job", "initialize", namespace) == installed_state[1]

    project.configure_stack(
        apps={name: app | {"chart": {"path": str(write_chart(project.directory / "empty", {}))}}}
    )
    assert "the chart has no templates" in project.preview(fails=True)

    hub.create(build_claim("data-0", namespace))
    project.configure_stack(apps={name: app | {"targets": [{"project": "hub:a", "namespace": f"{name}-b"}]}})
    assert (
        f"these PersistentVolumeClaims and their data are retained: {namespace}/data-0" in project.preview()
    )

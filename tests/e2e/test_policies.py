import asyncio
import json
import random
import shutil
from collections import Counter

import yaml

from policies.pod_security import RULES
from policies.rule import Context
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.model.objects import PODS, with_metadata
from tests.support.charts import build_hook, write_chart
from tests.support.drivers import ROOT, Project
from tests.support.objects import build_config_map, build_deployment, build_object, wait_until
from tests.support.pods import COMBINED_EDITS, EDITS, build_pod

PRIVILEGED = {"securityContext": {"privileged": True}}


def test_pod_security_rules_agree_with_pod_security_admission(hub, env, name):
    hub.require_version(34, "the Pod Security Standards version that the rules implement")
    rules_by_level = {"baseline": RULES[:1], "restricted": RULES}
    for level in rules_by_level:
        labels = {"pod-security.kubernetes.io/enforce": level}
        hub.create(build_object("v1", "Namespace", f"{name}-{level}", metadata={"labels": labels}))
        wait_until(lambda level=level: hub.get("serviceaccount", "default", f"{name}-{level}"))
    sample = random.Random(0).sample
    pods = [
        build_pod(*edits)
        for edits in (*([edit] for edit in EDITS), *COMBINED_EDITS, *(sample(EDITS, 3) for _ in range(300)))
    ]
    result_counts = Counter()

    async def compare_with_admission(client, body, level):
        body = with_metadata(body, namespace=f"{name}-{level}")
        try:
            await client.send_request(
                "POST", PODS.build_path(f"{name}-{level}"), body, query={"dryRun": "All"}
            )
            rejection = ""
        except ApiError as error:
            if error.code == 422:  # the combined edits produce an invalid Pod
                return
            rejection = str(error)
            assert "violates PodSecurity" in rejection
        findings = [finding for rule in rules_by_level[level] for finding in rule.check(body, Context())]
        assert bool(findings) == bool(rejection), (body, findings, rejection)
        result_counts[level, bool(rejection)] += 1

    async def compare_all_pods():
        async with Client(Connection("hub", "hub", env["KUBECONFIG"])) as client:
            await run_for_each(
                ((body, level) for body in pods for level in rules_by_level),
                lambda case: compare_with_admission(client, *case),
            )

    asyncio.run(compare_all_pods())
    assert len(result_counts) == 4 and min(result_counts.values()) > 70, result_counts


def test_a_privileged_pod_in_a_chart_blocks_every_write(project, proxy, hub, name):
    delete_hook = build_hook("tidy", "pre-delete")
    delete_hook["spec"]["template"]["spec"]["hostPID"] = True
    write_chart(
        project.directory / "chart",
        {"templates/a.yaml": [build_deployment("web", None, container=PRIVILEGED), delete_hook]},
    )
    project.configure_stack(
        manifests={"fine": {"clusters": ["hub"], "objects": [build_config_map(name, "default")]}},
        apps={name: {"chart": {"path": "chart"}, "targets": ["hub:a", "hub:b"]}},
    )

    output = project.up(*project.enable_policies(), fails=True)

    assert (
        f"cluster hub: Deployment {name}-a/web, {name}-b/web: spec.template.spec.containers[0]"
        ".securityContext.privileged makes the container privileged. Remove it."
    ) in output
    assert f"Job {name}-a/tidy, {name}-b/tidy: spec.template.spec.hostPID" in output
    assert proxy.list_writes() == []

    exemption = {"objects": [f"Deployment {name}-*/web", f"Job {name}-*/tidy"], "reason": "It is a test"}
    assert (
        project.preview(
            *project.enable_policies({"pod-security-baseline": {"exemptions": [exemption]}})
        ).count("[advisory]")
        == 2
    )
    del exemption["reason"]
    assert "reason is required" in project.preview(
        *project.enable_policies({"rbac-wildcards": {"exemptions": [exemption]}}), fails=True
    )


def test_a_misspelled_policy_config_fails_the_run(project):
    project.configure_stack()
    config = {"images-pined": "mandatory", "allowed-registries": {"registry": ["example.com"]}}
    output = project.preview(*project.enable_policies(config), fails=True)
    assert "The nearest is images-pinned" in output
    assert "The nearest is registries" in output


def test_policies_apply_to_a_partial_update(project, hub, name):
    project.declare_objects(build_deployment(name, "default", replicas=0))
    project.up()
    project.declare_objects(build_deployment(name, "default", replicas=0, container=PRIVILEGED))
    output = project.up(*project.enable_policies(), TENANTRY_ONLY="manifests.main", fails=True)
    assert "makes the container privileged" in output
    assert "privileged" not in json.dumps(hub.get("deployment", name))


def test_staging_and_prod_pass_their_policies(sandbox, env, tmp_path):
    for stack in ("staging", "prod"):
        project, stack_yaml = (
            Project(tmp_path / stack, env, stack),
            (ROOT / f"stacks/Pulumi.{stack}.yaml").read_text(),
        )
        for directory in ("stacks/base", "stacks/shared"):
            shutil.copytree(ROOT / directory, project.directory / directory)
        project.stack_file.write_text(yaml.safe_dump(project.key_settings) + stack_yaml)
        policy_arguments = project.enable_policies(
            json.loads((ROOT / f"stacks/policies.{stack}.json").read_text())
        )
        contexts = [
            cluster["context"]
            for cluster in yaml.safe_load(stack_yaml)["config"]["tenantry:clusters"].values()
        ]
        sandbox.start(contexts)
        try:
            output = project.preview(
                *policy_arguments, TENANTRY_PLAN_JSON="plan.json", TENANTRY_PLAN_MARKDOWN="plan.md"
            )
            assert "advisory" not in output
            plan = json.loads((project.directory / "plan.json").read_text())
            created = {
                (change["cluster"], change["kind"], change["name"])
                for change in plan["changes"]
                if change["action"] == "create"
            }
            assert {cluster for cluster, _, _ in created} == set(contexts)
            assert {
                (contexts[0], "Deployment", "web-shop"),
                (contexts[0], "ResourceQuota", "compute"),
            } <= created
            assert (
                f"`{stack}`: {len(plan['changes'])} to create" in (project.directory / "plan.md").read_text()
            )
            if stack == "prod":
                for file in (project.stack_file, project.directory / "stacks/shared/tenants.yaml"):
                    file.write_text(file.read_text().replace("rollingUpdate:", "#").replace("compute:", "#"))
                output = project.preview(*policy_arguments, fails=True)
                assert "MultiClusterApp web: rollingUpdate updates all clusters in one batch" in output
                assert "cluster prod-us: Namespace web-shop" in output
        finally:
            for context in contexts:
                sandbox.pause_cluster(context)

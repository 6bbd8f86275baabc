"""What `pulumi preview`, `refresh` and `up` print for a manifest set."""

from tests.support.engine import list_config_maps
from tests.support.objects import build_claim, build_config_map, build_deployment


def test_the_lifecycle_of_a_manifest_set_prints_each_action_and_applies_it(project, proxy, hub, ns):
    unchanged = [
        build_deployment("web", ns, replicas=2),
        build_config_map("deleted", ns),
        build_claim("data", ns),
    ]
    project.declare_objects(
        *unchanged,
        build_config_map("edited", ns, a="1"),
        build_config_map("pruned", ns),
        build_claim("old", ns),
    )
    project.up()
    hub.create(build_config_map("unowned", ns))
    hub("-n", ns, "scale", "deployment/web", "--replicas=5")
    hub("-n", ns, "delete", "configmap/deleted")
    objects = [
        *unchanged,
        build_config_map("edited", ns, a="2"),
        build_config_map("unowned", ns),
        build_config_map("new", ns),
    ]
    project.declare_objects(*objects, adopt=[f"ConfigMap {ns}/unowned"])
    proxy.requests.clear()

    output = project.preview()

    assert proxy.list_writes() == []
    for expected in (
        "cluster hub: 2 to create, 1 to adopt, 2 to change, 1 to orphan, 1 to retire",
        f"+ create ConfigMap {ns}/new",
        f"+ create ConfigMap {ns}/deleted",
        f"> adopt ConfigMap {ns}/unowned",
        f'~ change ConfigMap {ns}/edited\n        data.a: "1" => "2"',
        f"~ change Deployment {ns}/web\n        spec.replicas: 5 => 2",
        f"< orphan PersistentVolumeClaim {ns}/old (it holds data)",
        f"- retire ConfigMap {ns}/pruned",
    ):
        assert expected in output

    output = project.run_pulumi("refresh", "--yes", "--skip-preview")
    assert "spec.replicas: 5 => 2" in output
    assert "1 updated" in output

    project.up()
    assert hub.get("deployment", "web", ns)["spec"]["replicas"] == 2
    assert hub.get("configmap", "edited", ns)["data"] == {"a": "2"}
    assert list_config_maps(hub, ns) == {"deleted", "edited", "new", "unowned"}

    proxy.requests.clear()
    project.assert_no_changes()
    assert proxy.requests
    assert proxy.list_writes(dry_runs=True) == []

    project.configure_stack()
    output = project.preview()
    assert f"- retire Deployment {ns}/web" in output
    assert f"< orphan PersistentVolumeClaim {ns}/data" in output
    project.up()
    assert list_config_maps(hub, ns) == set()
    project.assert_no_changes()


def test_the_length_of_a_preview_is_independent_of_the_object_count(project, ns):
    def declare_config_maps(first_color):
        project.declare_objects(
            *(build_config_map(f"m{i}", ns, color="red" if i else first_color) for i in range(300))
        )

    declare_config_maps("red")
    output = project.preview()
    assert "+ create 300 ConfigMap objects" in output
    assert len(output.splitlines()) < 30
    assert f"{ns}/m299" in project.up(TENANTRY_PLAN="full")
    declare_config_maps("blue")

    output = project.preview("--diff")

    assert 'data.color: "red" => "blue"' in output
    assert "create" not in output
    assert len(output.splitlines()) < 25

"""Ownership survives the renaming and the replacement of Pulumi resources."""

from tests.support.objects import build_config_map, build_deployment, build_namespace, build_object

COMPONENT_PER_SET_PROGRAM = """
from components.fleet import Fleet
from components.manifests import Manifests, ManifestsArgs
from components.stack import read_stack

stack = read_stack()
fleet = Fleet("fleet", stack.clusters)
for key, spec in stack.manifests.items():
    Manifests(key, ManifestsArgs(fleet, {key: spec}))
"""


def configure_sets(project, **objects_by_set):
    """Configure one manifest set for each keyword, on every cluster."""
    sets = {}
    for key, objects in objects_by_set.items():
        sets[key] = {
            "clusters": list(project.clusters),
            "files": [project.write_manifest(f"{key}.yaml", *objects)],
        }
    project.configure_stack(manifests=sets)


def test_renaming_keys_and_moving_objects_between_sets_writes_nothing(project, proxy, name):
    deployment, config_map = build_deployment("web", name), build_config_map("settings", name)
    configure_sets(project, apps=[deployment, config_map], base=[build_namespace(name)])
    project.up()
    proxy.requests.clear()

    project.clusters = {"central": project.clusters["hub"]}
    configure_sets(project, services=[deployment], base=[config_map, build_namespace(name)])
    project.assert_no_changes()

    assert proxy.list_writes() == []


def test_objects_survive_a_move_between_components_and_an_inventory_replacement(project, hub, ns):
    def get_uids():
        return hub.get_uid("configmap", "a", ns), hub.get_uid("serviceaccount", "b", ns)

    project.write_program(COMPONENT_PER_SET_PROGRAM)
    config_map, service_account = build_config_map("a", ns), build_object("v1", "ServiceAccount", "b", ns)
    configure_sets(project, first=[config_map, service_account])
    project.up()
    uids = get_uids()

    configure_sets(project, first=[config_map], second=[service_account])
    assert f"~ change ServiceAccount {ns}/b (moves here from first)" in project.up()
    configure_sets(project, renamed=[config_map, service_account])
    assert f"~ change ServiceAccount {ns}/b (moves here from second)" in project.up()
    project.up("--replace", project.find_urn("StackInventory"), "--replace", project.find_urn("Scheduler"))
    project.assert_no_changes()

    assert get_uids() == uids
    project.destroy()
    assert not hub.get("configmap", "a", ns)

import shutil

import pytest

from podresources_agent.cluster.discovery import PORT_ANNOTATION
from podresources_agent.settings.load import load_settings
from tests.deploy.test_chart import helm, pod_spec, render, settings
from tests.support.cluster_api import AGENT_NAMESPACE, NARROW_ROLE

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")

SUBJECTS = [{"kind": "Group", "name": "gpu-operators"}]
ON = {"enabled": True}
WITH_ROLE = {**ON, "role": {"subjects": SUBJECTS}}


def test_the_pod_announces_the_port_that_it_listens_on():
    objects = render(forwarding={**ON, "port": 7000}, podAnnotations={"a": "b"})
    pod = objects["DaemonSet"]["spec"]["template"]
    assert settings(pod["spec"]).forward_address == ("127.0.0.1", 7000)
    assert pod["metadata"]["annotations"].items() >= {PORT_ANNOTATION: "7000", "a": "b"}.items()
    assert not {"Role", "ClusterRole"} & objects.keys()


def test_the_role_has_just_the_rights_that_the_plugin_is_tested_with():
    objects = render(namespaceOverride=AGENT_NAMESPACE, forwarding=WITH_ROLE)
    rights = set()
    for kind in ("Role", "ClusterRole"):
        role, binding = objects[kind], objects[f"{kind}Binding"]
        assert (binding["roleRef"]["name"], binding["subjects"]) == (role["metadata"]["name"], SUBJECTS)
        scope = role["metadata"].get("namespace", "*")
        rights |= {
            (verb, name, scope) for rule in role["rules"] for verb in rule["verbs"] for name in rule["resources"]
        }
    assert rights == NARROW_ROLE


def test_a_shared_namespace_can_be_accepted():
    role = {"create": True, "allowSharedNamespace": True}
    objects = render(namespaceOverride="kube-system", forwarding={**ON, "role": role})
    assert (objects["Role"]["metadata"]["namespace"], "RoleBinding" in objects) == ("kube-system", False)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"forwarding": ON, "hostNetwork": True}, "cannot be used with hostNetwork"),
        ({"settings": {"forward-address": "127.0.0.1:1"}, "hostNetwork": True}, "is set by the chart"),
        ({"forwarding": {**ON, "port": 9480}}, "must differ"),
        ({"forwarding": {"role": {"subjects": SUBJECTS}}}, "needs forwarding.enabled"),
        ({"forwarding": WITH_ROLE, "namespaceOverride": "kube-system"}, "loopback of every pod in kube-system"),
    ],
)
def test_refusals(values, expected):
    assert expected in helm("template", **values).stderr


def test_no_configuration_file_opens_the_port_on_the_nodes_network(tmp_path):
    (tmp_path / "config").write_text("forward-address: 127.0.0.1:1")
    variables = pod_spec(hostNetwork=True)["containers"][0]["env"]
    environment = {each["name"]: each["value"] for each in variables if "FORWARD" in each["name"]}
    assert load_settings({}, environment, str(tmp_path / "config")).forward_address is None

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from podresources_agent import __version__
from podresources_agent.model.devices import Device
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.deploy.chart import CHART, EVERYTHING, PROFILES, helm, mounts, needs_helm, pod_spec, render, settings
from tests.deploy.pins import ROOT
from tests.support.metrics import Scrape, needs_promtool, promtool

pytestmark = needs_helm


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["default", "everything"])
def test_lint(values):
    done = helm("lint --strict", **values)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    "directory", sorted((ROOT / "deploy/kustomize").iterdir()), ids=lambda directory: directory.name
)
def test_the_plain_manifests_are_the_charts(directory):
    rendered = subprocess.run([ROOT / "deploy/render", directory.name], capture_output=True, text=True, check=True)
    assert (directory / "manifests.yaml").read_text() == rendered.stdout, "run 'make manifests'"


def test_the_default_has_no_privilege():
    objects = render()
    assert objects.keys() == {"DaemonSet", "ServiceAccount"}
    assert objects["DaemonSet"]["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0
    spec = objects["DaemonSet"]["spec"]["template"]["spec"]
    assert spec["automountServiceAccountToken"] is False
    assert not {"hostPID", "hostNetwork", "hostIPC"} & spec.keys()
    assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert spec["containers"][0]["image"] == f"registry.invalid/agent:{__version__}"
    assert spec["containers"][0]["securityContext"] == {
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


@pytest.mark.parametrize("profile", PROFILES)
def test_mounts_are_narrow_and_hold_what_the_daemon_reads(profile):
    spec = pod_spec(profile)
    mounted, read = mounts(spec), settings(spec)
    writable = {path: mount["path"] for path, mount in mounted.items() if not mount.get("readOnly")}
    assert writable == {
        str(read.socket.parent): "/run/podresources-agent",
        str(read.state_dir): f"/{read.kubelet_root.relative_to('/host')}/podresources-agent-history",
    }
    on_node = {mount.get("path", "") for mount in mounted.values()}
    assert not on_node & {"/", "/sys", "/proc", "/sys/fs"}
    assert not [path for path in on_node if path.endswith(".sock")]
    assert ("/sys/fs/cgroup" in on_node) == ("/sys/fs/cgroup/cgroup.controllers" in on_node) == (profile != "cgroup-v1")

    def visible(path):
        nearest = next((mounted[str(each)] for each in (path, *path.parents) if str(each) in mounted), None)
        return bool(nearest) and not nearest["name"].startswith("mask-")

    needed = [*read.kubelet_roots, read.cgroups / "cpuset", read.cgroups / "pids", read.sysfs / "devices/system/node"]
    assert all(map(visible, needed))
    for path, lacking in (
        (read.kubelet_root / "cpu_manager_state", ("minimal", "openshift")),
        (read.device_plugins, ("minimal", "least-privilege")),
        (read.pod_logs, ("minimal", "least-privilege")),
        (read.container_logs, ("least-privilege",)),
        (read.sysfs / "bus/pci", ("minimal",)),
        (read.sysfs / "class", ("minimal",)),
    ):
        assert visible(path) == (profile not in lacking), path
    has_root = profile not in ("minimal", "openshift")
    assert visible(read.kubelet_root / "pods-api") == read.pods_api == ("initContainers" in spec) == has_root
    if has_root:
        assert mounted[str(read.kubelet_root)]["mountPropagation"] == "HostToContainer"


def test_the_pods_api_can_be_switched_and_never_has_to_exist():
    path = "/host/var/lib/kubelet/pods-api"
    assert path not in mounts(spec := pod_spec(podMetadata={"labels": ["app"]}))
    assert settings(spec).labels == ("app",)
    assert mounts(spec := pod_spec(podsAPI={"enabled": False}))[path]["name"].startswith("mask-")
    assert not settings(spec).pods_api
    assert path not in mounts(spec := pod_spec(mounts={"kubeletRoot": False}))
    assert not settings(spec).pods_api
    mount = mounts(spec := pod_spec("minimal", podsAPI={"enabled": True}))[path]
    assert (mount["path"], mount["type"]) == ("/var/lib/kubelet/pods-api", "DirectoryOrCreate")
    assert settings(spec).pods_api


@pytest.mark.parametrize(
    ("history", "directory"),
    [
        ({}, "/var/lib/kubelet/podresources-agent-history"),
        ({"directory": "/data/history"}, "/data/history"),
        # These are the values with which 0.2.0 kept history.
        ({"enabled": True}, "/var/lib/podresources-agent"),
        ({"enabled": True, "directory": "/data/history"}, "/data/history"),
    ],
)
def test_history_gets_a_writable_directory_of_its_own(history, directory):
    spec = pod_spec(history=history)
    mount = mounts(spec)[str(settings(spec).state_dir)]
    assert (mount["path"], mount["type"], mount.get("readOnly")) == (directory, "DirectoryOrCreate", None)
    assert f"history in {directory}," in helm("install agent --dry-run=client", history=history).stdout


def test_history_can_be_turned_off_and_the_notes_say_so():
    # `helm upgrade --reuse-values` brings these defaults along from 0.2.0.
    history = {"enabled": False, "directory": "/var/lib/podresources-agent"}
    spec = pod_spec(history=history)
    assert settings(spec).state_dir is None
    assert [path for path, mount in mounts(spec).items() if not mount.get("readOnly")] == ["/run/podresources-agent"]
    assert "set history.enabled=auto" in helm("install agent --dry-run=client", history=history).stdout


def test_another_root_has_its_device_plugins_masked_and_a_file_can_be_added():
    spec = pod_spec("microk8s", mounts={"devicePlugins": False, "extraFiles": ["/etc/kubernetes/kubelet.conf"]})
    assert mounts(spec)[f"{settings(spec).kubelet_root}/device-plugins"]["name"].startswith("mask-")
    assert mounts(spec)["/host/etc/kubernetes/kubelet.conf"].items() >= {("type", "File"), ("readOnly", True)}


@pytest.mark.parametrize("address", ["10.0.0.7", "fd00::7"])
def test_settings_reach_the_daemon(address):
    spec = pod_spec(
        settings={"history-size": 2_000_000, "file-events": False, "reserved-cpus": [0, 1], "log-format": "json"},
        podMetadata={"enabled": True, "labels": ["app", "example.com/*"]},
        nodeResourceTopology={"enabled": True},
        socket={"group": 1000660000},
    )
    read = settings(spec, address)
    assert (read.history_size, read.file_events, read.reserved_cpus) == (2_000_000, False, (0, 1))
    assert (read.pod_metadata, read.labels, read.publish_topology) == (True, ("app", "example.com/*"), True)
    assert (read.metrics_address, read.node, read.procfs) == ((address, 9480), "node-a", Path("/proc"))
    assert [read.socket_group] == spec["securityContext"]["supplementalGroups"] == [1000660000]


@pytest.mark.parametrize(
    ("option", "granted"),
    [
        ("podMetadata", {"pods": ["list", "watch"]}),
        ("draInventory", {"resourceslices": ["list", "watch"], "resourceclaims": ["get"]}),
        (
            "nodeResourceTopology",
            {"pods": ["list", "watch"], "nodes": ["get"], "noderesourcetopologies": ["get", "create", "update"]},
        ),
    ],
)
def test_each_option_gets_only_its_own_permissions(option, granted):
    objects = render(**{option: {"enabled": True}}, networkPolicy={"enabled": True})
    assert {name: rule["verbs"] for rule in objects["ClusterRole"]["rules"] for name in rule["resources"]} == granted
    assert objects["DaemonSet"]["spec"]["template"]["spec"]["automountServiceAccountToken"] is True
    assert objects["NetworkPolicy"]["spec"]["egress"] == [{"ports": [{"port": 443}, {"port": 6443}]}]


@pytest.mark.parametrize(
    ("given", "counts_finished"),
    [({}, True), *(({"fingerprint-finished-pods": each}, each is True) for each in (True, False, "No"))],
)
def test_the_topology_comes_with_the_pods_that_its_fingerprint_needs(given, counts_finished):
    objects = render(nodeResourceTopology={"enabled": True}, settings=given)
    read = settings(objects["DaemonSet"]["spec"]["template"]["spec"])
    may_watch = any("pods" in rule["resources"] for rule in objects["ClusterRole"]["rules"])
    assert {read.fingerprint_finished_pods, bool(read.pod_metadata), may_watch} == {counts_finished}
    assert read.fingerprint_method == "all"


@pytest.mark.parametrize("ca_file", ["", "/var/lib/kubelet/pki/kubelet.crt"])
def test_configz_gets_one_permission_and_no_key(ca_file):
    objects = render(kubeletConfigz={"enabled": True, "caFile": ca_file}, networkPolicy={"enabled": True})
    assert objects["ClusterRole"]["rules"] == [{"apiGroups": [""], "resources": ["nodes/configz"], "verbs": ["get"]}]
    assert objects["NetworkPolicy"]["spec"]["egress"] == [{"ports": [{"port": 10250}]}]
    spec = objects["DaemonSet"]["spec"]["template"]["spec"]
    read = settings(spec, "fd00::1")
    assert (spec["automountServiceAccountToken"], read.kubelet_configz) == (True, True)
    assert read.kubelet_address == ("fd00::1", 10250)
    usual = mounts(pod_spec())
    added = {path: mount["path"] for path, mount in mounts(spec).items() if path not in usual}
    assert added == ({str(read.kubelet_ca): ca_file} if ca_file else {})


def test_the_network_policy_otherwise_allows_nothing():
    policy = render(networkPolicy={"enabled": True})["NetworkPolicy"]["spec"]
    assert (policy.keys(), policy["policyTypes"]) == ({"podSelector", "policyTypes"}, ["Ingress", "Egress"])


def test_resctrl_and_selinux():
    spec = pod_spec(resctrl={"enabled": True}, seLinuxOptions={"type": "spc_t"})
    assert spec["hostPID"] is True
    assert mounts(spec)[str(settings(spec).resctrl)]["readOnly"]
    assert spec["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"hostPID": True, "resctrl": {"enabled": True, "hostPID": False}}, True),
        ({"hostPID": False, "resctrl": {"enabled": True}}, True),
        ({"resctrl": {"enabled": True, "hostPID": False}}, False),
        ({"hostPID": None}, False),  # An upgrade with --reuse-values has no such value.
    ],
)
def test_either_value_gives_the_nodes_pid_namespace_and_openshift_allows_it(values, expected):
    assert pod_spec("openshift", **values).get("hostPID", False) is expected
    assert render("openshift", **values)["SecurityContextConstraints"]["allowHostPID"] is expected


def test_host_pid_adds_nothing_else():
    expected = render()
    expected["DaemonSet"]["spec"]["template"]["spec"]["hostPID"] = True
    assert render(hostPID=True) == expected
    assert "hostPID" in helm("template", hostPID="false").stderr


def test_monitoring():
    objects = render(**EVERYTHING)
    assert objects["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["honorLabels"] is True
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "files/rules.yaml").read_text())


def test_sources_that_are_not_mounted_raise_no_alert(node, start):
    node.install(two_socket_machine(), [Device("example.com/nic", "0000:41:00.0")])
    unmounted = dict.fromkeys(("kubelet_root", "device_plugins_dir", "pod_logs_dir", "cgroup_root"), node.root / "none")
    optional = ",".join(settings(pod_spec("minimal")).optional_sources)
    agent = start(
        kubelet_socket=node.kubelet.socket, metrics_address="127.0.0.1:0", optional_sources=optional, **unmounted
    )
    failing = Scrape(agent).by("agent_source_failing", "source", "optional")
    assert {("cpu_manager_state", "true"), ("pci", "true"), ("pod-logs", "true")} <= failing.keys()
    assert [source for source, is_optional in failing if is_optional == "false"] == ["cgroups"]


def test_only_values_that_give_uids_alert_on_unknown_ones():
    def alerts(**values):
        groups = render("minimal", prometheusRule={"enabled": True}, **values)["PrometheusRule"]["spec"]["groups"]
        return {rule.get("alert") for group in groups for rule in group["rules"]}

    assert alerts(podsAPI={"enabled": True}) ^ alerts() == {"PodResourcesAgentUnknownUIDs"}


@needs_promtool
def test_the_dashboard_asks_valid_queries_about_documented_series(tmp_path):
    dashboard = json.loads(render(**EVERYTHING)["ConfigMap"]["data"]["podresources-agent.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    rules = tmp_path / "rules.yaml"
    records = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    rules.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": records}]}))
    status, output = promtool("check", "rules", rules)
    assert status == 0, output
    manual = (ROOT / "docs/metrics.md").read_text().replace("<level>_<amount>", "numa_free")
    for query in queries:
        assert f"`{re.search(r'podresources_[a-z_]+', query)[0].removesuffix('_bucket')}`" in manual


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"podMetdata": {"enabled": True}}, "podMetdata"),
        ({"cgroupVersion": 3}, "cgroupVersion"),
        ({"socket": {"mode": 660}}, "mode"),
        ({"kubelet": {"root": "/var/lib/kubelet/"}}, "root"),
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"podMetadata": {"labels": ["app"]}, "podsAPI": {"enabled": False}}, "needs podMetadata.enabled"),
        ({"kubeletConfigz": {"caFile": "/var/lib/kubelet/pki/kubelet-server-current.pem"}}, "private key"),
        ({"settings": {"pod-metadata": True}}, "set by the chart"),
        *(({"mounts": {"extraFolders": [path]}}, "narrower") for path in ("/sys", "/var/run", "/etc/kubernetes")),
        ({"mounts": {"extraFiles": ["/var/lib/kubelet/pki/kubelet.key"]}}, "would expose /var/lib/kubelet/pki"),
        ({"history": {"enabled": "false"}}, "enabled"),
        ({"socket": {"folder": "/var/lib/kubelet/podresources-agent-history"}}, "history.directory is mounted"),
        *(
            ({"history": {"directory": path}}, "history.directory is mounted")
            for path in ("/var/lib", "/var/lib/kubelet/history", "/run/podresources-agent/history")
        ),
        *(({"socket": {"folder": path}}, "of its own") for path in ("/run", "/var/lib/kubelet/pod-resources")),
    ],
)
def test_bad_values_are_refused(values, message):
    done = helm("template", **values)
    assert done.returncode
    assert message in done.stderr

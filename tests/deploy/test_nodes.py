"""What the agent's container sees of a node. The mounts are applied by copying, so that no privilege is needed."""

import os
import shutil
import subprocess

import pytest

from podresources_agent.cli.doctor.credentials import examine_credentials
from podresources_agent.cli.render.doctor import Level
from podresources_agent.logs import Problems
from podresources_agent.simulator.files import put
from podresources_agent.sources.kubelet_config.reader import PolicyReader
from tests.deploy.chart import needs_helm, pod_spec, settings
from tests.deploy.nodes import CANARY, KUBEADM, KUBELET, NODES, POLICY, SECRET_PLACES, config
from tests.sources.test_kubelet_layouts import BARE

pytestmark = needs_helm

EVERY_NODES_DIRECTORIES = (
    *(f"{KUBELET}/{name}" for name in ("pod-resources", "device-plugins", "plugins", "plugins_registry")),
    *("/var/log/pods", "/var/log/containers", "/sys/bus/pci", "/sys/class", "/sys/devices/system", "/sys/kernel/mm"),
)
EVERY_NODES_FILES = {
    "/dev/null": "",
    # This is a program with kubelet inside it, which leaves the policy to the files.
    "/proc/self/cmdline": "/usr/bin/launcher\0",
    "/proc/self/environ": CANARY,
    "/sys/fs/cgroup/cgroup.controllers": "",
    f"{KUBELET}/pki/kubelet-client-current.pem": CANARY,
    f"{KUBELET}/pods/uid/volumes/token": CANARY,
}


class Sandbox:
    def __init__(self, directory, node, more=()):
        self.node, self.root, self._volumes = directory / "node", directory / "container", directory / "volumes"
        for path in EVERY_NODES_DIRECTORIES:
            (self.node / path[1:]).mkdir(parents=True)
        for path, text in (EVERY_NODES_FILES | node.files | dict.fromkeys((*node.credentials, *more), CANARY)).items():
            put(self.node / path[1:], text)

    def start(self, spec):
        """Runs the init container's own command, and leaves the agent's view in `root`."""
        sources = {volume["name"]: self._source(volume) for volume in spec["volumes"]}
        for container in spec.get("initContainers", ()):
            self._mount(container, sources)
            [name] = [each["name"] for each in container["volumeMounts"] if not each.get("readOnly")]
            env = {each["name"]: f"{self.root}{each['value']}" for each in container["env"]}
            subprocess.run(
                container["command"] + container["args"], cwd=sources[name], env=os.environ | env, check=True
            )
        self._mount(spec["containers"][0], sources)
        return settings(spec, below=str(self.root))

    def canaries(self):
        files = (path for path in (self.root / "host").rglob("*") if path.is_file())
        return {f"/{path.relative_to(self.root / 'host')}" for path in files if CANARY in path.read_text()}

    def _source(self, volume):
        """Checks or makes it as kubelet does."""
        if "hostPath" not in volume:
            (path := self._volumes / volume["name"]).mkdir(parents=True, exist_ok=True)
            return path
        path, kind = self.node / volume["hostPath"]["path"][1:], volume["hostPath"]["type"]
        if kind == "DirectoryOrCreate":
            path.mkdir(parents=True, exist_ok=True)
        assert path.is_dir() if kind.startswith("Directory") else path.is_file(), f"the node lacks {volume}"
        return path

    def _mount(self, container, sources):
        """Like a runtime, it mounts shallower paths first, follows links, and makes nothing in a read-only mount."""
        shutil.rmtree(self.root, ignore_errors=True)
        read_only = set()
        for mount in sorted(container["volumeMounts"], key=lambda mount: mount["mountPath"].count("/")):
            source = sources[mount["name"]] / mount.get("subPath", "")
            target = (self.root / mount["mountPath"][1:]).resolve()
            assert target.exists() or read_only.isdisjoint(target.parents), f"nothing to mount {mount} on"
            if source.is_dir():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target, symlinks=True)
            else:
                put(target, source.read_text())
            if mount.get("readOnly"):
                read_only.add(target)


@pytest.mark.parametrize("name", NODES)
def test_the_policy_is_found_and_no_credential_is_visible(name, tmp_path):
    sandbox = Sandbox(tmp_path, node := NODES[name])
    read = sandbox.start(pod_spec(node.profile))
    assert PolicyReader(read, Problems()).read(read.kubelet_root).topology_manager_policy == node.policy
    assert sandbox.canaries() == set()


def test_a_profile_is_needed_for_that(tmp_path):
    read = Sandbox(tmp_path, NODES["GKE"]).start(pod_spec())
    assert PolicyReader(read, Problems()).read(read.kubelet_root).topology_manager_policy is None


@pytest.mark.parametrize(("values", "policy"), [({}, "none"), ({"mounts": {"kubeletCommandLine": False}}, None)])
def test_kubelets_command_line_proves_kubeadms_default(tmp_path, values, policy):
    sandbox = Sandbox(tmp_path, KUBEADM)
    put(sandbox.node / KUBELET[1:] / "config.yaml", BARE)
    put(sandbox.node / "proc/self/cmdline", f"/usr/bin/kubelet\0--config={KUBELET}/config.yaml\0")
    read = sandbox.start(pod_spec(**values))
    assert PolicyReader(read, Problems()).read(read.kubelet_root).topology_manager_policy == policy
    assert sandbox.canaries() == set()


def test_each_secret_is_masked_and_would_be_seen_otherwise(tmp_path):
    planted = {f"{KUBELET}/{place}" for place in (*SECRET_PLACES, "token", "tls/key")}
    sandbox = Sandbox(tmp_path, KUBEADM, planted)
    spec = pod_spec(kubelet={"maskedFiles": ["token", "absent"], "maskedFolders": ["pki", "tls"]})
    root = sandbox.start(spec).kubelet_root
    assert sandbox.canaries() == set()
    assert examine_credentials(root, uses_pods_api=True).level is Level.OK

    [agent] = spec["containers"]
    agent["volumeMounts"] = [each for each in agent["volumeMounts"] if not each["name"].startswith("mask-")]
    sandbox.start(spec)
    assert sandbox.canaries() >= planted
    told = examine_credentials(root, uses_pods_api=True).detail
    assert [place for place in SECRET_PLACES if place.split("/")[0] not in told] == []


def test_absent_files_stop_nothing_and_are_not_made(tmp_path):
    def files():
        return {path for path in sandbox.node.rglob("*") if not path.is_dir()}

    sandbox = Sandbox(tmp_path, KUBEADM, [f"{KUBELET}/bootstrap-kubeconfig"])
    sandbox.start(pod_spec())
    # After a reboot the init container runs again, on what it left in its volume.
    (sandbox.node / KUBELET[1:] / "bootstrap-kubeconfig").unlink()
    before = files()
    sandbox.start(pod_spec())
    assert files() == before
    assert not (sandbox.node / KUBELET[1:] / "kubeconfig").exists()


def test_a_directory_that_is_masked_as_a_file_stops_the_pod(tmp_path, capfd):
    sandbox = Sandbox(tmp_path, KUBEADM, [f"{KUBELET}/tls/key"])
    # Another DaemonSet's hostPath can leave an empty directory where it expected a file.
    (sandbox.node / KUBELET[1:] / "config.json").mkdir()
    with pytest.raises(subprocess.CalledProcessError):
        sandbox.start(pod_spec(kubelet={"maskedFiles": ["tls"]}))
    assert "tls is a directory: add it to kubelet.maskedFolders" in capfd.readouterr().err
    sandbox.start(pod_spec(kubelet={"maskedFiles": ["tls"], "maskedFolders": ["tls"]}))
    assert sandbox.canaries() == set()


def test_kubelets_own_configuration_is_not_masked(tmp_path):
    node = KUBEADM._replace(files={f"{KUBELET}/config.json": config(**POLICY)})
    read = Sandbox(tmp_path, node).start(pod_spec(settings={"kubelet-config": f"/host{KUBELET}/config.json"}))
    assert PolicyReader(read, Problems()).read(read.kubelet_root).topology_manager_policy == "restricted"


@pytest.mark.parametrize(
    ("profile", "exposed"), [("", True), ("least-privilege", False), ("microk8s least-privilege", False)]
)
def test_least_privilege_hides_logs_and_the_device_plugins(profile, exposed, tmp_path):
    planted = {"/var/log/pods/a_b_c/main/0.log", "/var/log/containers/b.log", f"{KUBELET}/device-plugins/checkpoint"}
    sandbox = Sandbox(tmp_path, KUBEADM, planted)
    (snap := sandbox.node / "var/snap/microk8s/common/var/lib").mkdir(parents=True)
    (snap / "kubelet").symlink_to(sandbox.node / KUBELET[1:])
    sandbox.start(pod_spec(profile))
    assert sandbox.canaries() == (planted if exposed else set())

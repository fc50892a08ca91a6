"""Kubelet's command line as the chart mounts it: the cmdline file of one real process, which dies with it."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from podresources_agent.logs import Problems
from podresources_agent.model.policies import Basis
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.files import put
from podresources_agent.sources.kubelet_config.reader import KUBELET_CONFIG, PolicyReader
from tests.sources.test_kubelet_layouts import BARE, FLAG, FROM_KUBEADM, KUBEADM, STRICT, policy

DROP_IN = "/etc/kubelet.d/10.conf"


class Node:
    def __init__(self, root, stack):
        self.root, self.stack, self.problems = root, stack, Problems()
        self.reader = PolicyReader(Settings(host_root=root), self.problems)
        self.socket = root / "var/lib/kubelet/pod-resources/kubelet.sock"
        for path, text in FROM_KUBEADM.items():
            self.write(path, text)

    def write(self, path, text):
        put(self.root / path.lstrip("/"), text)

    def start_kubelet(self, *flags, program="/usr/bin/kubelet"):
        command = [program, "-c", "echo; read line", f"--config={KUBEADM}", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.stack.enter_context(subprocess.Popen(command, executable="/bin/sh", **pipes))
        process.stdout.readline()
        # Like a bind mount, an open descriptor keeps the file after the process has gone.
        descriptor = os.open(f"/proc/{process.pid}/cmdline", os.O_RDONLY)
        self.stack.callback(os.close, descriptor)
        (self.root / "kubelet-cmdline").symlink_to(f"/proc/self/fd/{descriptor}")
        put(self.socket, "")
        return process

    def touch(self, path):
        """File times are coarse, so this repeats until the file is newer than kubelet's socket."""
        path = self.root / path.lstrip("/")
        while path.stat().st_ctime_ns <= self.socket.stat().st_mtime_ns:
            os.utime(path)

    def read(self):
        return self.reader.read(self.root / "var/lib/kubelet")


@pytest.fixture
def kubeadm(tmp_path):
    with ExitStack() as stack:
        yield Node(tmp_path, stack)


def test_it_proves_kubeadms_defaults(kubeadm):
    assert kubeadm.read().topology_manager_policy is None
    kubeadm.start_kubelet()
    policies = kubeadm.read()
    assert policy(policies) == ("none", Basis.DEFAULT, "")
    assert (policies.topology_manager_scope, policies.max_pods, policies.reserved_cpu_millis) == ("container", 110, 0)
    assert KUBELET_CONFIG not in kubeadm.problems.current


def test_it_shows_a_flag_from_a_file_that_is_not_mounted(kubeadm):
    kubeadm.start_kubelet(FLAG, "--manifest-url-header=token:SECRET")
    assert policy(kubeadm.read()) == ("single-numa-node", Basis.FLAG, "kubelet's command line")
    assert "SECRET" not in repr(kubeadm.read())


def test_a_program_with_kubelet_inside_it_proves_nothing(kubeadm):
    kubeadm.start_kubelet(program="/usr/local/bin/k3s")
    assert kubeadm.read().topology_manager_policy is None


@pytest.mark.parametrize("is_reaped", [True, False])
def test_the_proof_ends_with_the_process(kubeadm, is_reaped):
    process = kubeadm.start_kubelet()
    assert kubeadm.read().topology_manager_policy == "none"
    process.stdin.close()
    if is_reaped:
        process.wait()
    else:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    found = policy(kubeadm.read())
    assert found.value is None
    assert "restart the agent's pod" in found.detail


@pytest.mark.parametrize(
    ("flags", "before", "after"),
    [((), "single-numa-node", "best-effort"), (("--topology-manager-policy=restricted",), "restricted", None)],
)
def test_after_a_restart_the_files_count_unless_they_were_overridden(kubeadm, flags, before, after):
    kubeadm.write(KUBEADM, STRICT)
    process = kubeadm.start_kubelet(*flags)
    assert kubeadm.read().topology_manager_policy == before
    process.communicate()
    kubeadm.write(KUBEADM, f"{BARE}topologyManagerPolicy: best-effort")
    assert kubeadm.read().topology_manager_policy == after


@pytest.mark.parametrize("changed", [KUBEADM, DROP_IN, os.path.dirname(DROP_IN)])
def test_a_file_that_is_newer_than_kubelet_proves_nothing(kubeadm, changed):
    kubeadm.write(DROP_IN, f"{BARE}maxPods: 250")
    kubeadm.start_kubelet(f"--config-dir={os.path.dirname(DROP_IN)}", "--topology-manager-scope=pod")
    kubeadm.touch(changed)
    found = kubeadm.read()
    assert (found.topology_manager_policy, found.max_pods, found.topology_manager_scope) == (None, None, "pod")
    assert "restart kubelet" in policy(found).detail
    assert policy(kubeadm.read()).detail.startswith(f"{changed} has changed since kubelet started")
    vouched = PolicyReader(Settings(host_root=kubeadm.root, kubelet_config=kubeadm.root / KUBEADM[1:]), Problems())
    assert vouched.read(kubeadm.root / "var/lib/kubelet").topology_manager_policy == "none"


@pytest.mark.parametrize("is_in_sight", [True, False])
@pytest.mark.parametrize("was_read", [True, False])
def test_an_edit_counts_only_once_kubelet_has_restarted(kubeadm, was_read, is_in_sight):
    process = kubeadm.start_kubelet()
    if was_read:
        kubeadm.read()
    kubeadm.write(KUBEADM, STRICT)
    kubeadm.touch(KUBEADM)
    assert kubeadm.read().topology_manager_policy == ("none" if was_read else None)
    process.communicate()
    if is_in_sight:
        (kubeadm.root / "kubelet-cmdline").unlink()
        kubeadm.start_kubelet()
    assert policy(kubeadm.read())[:2] == ("single-numa-node", Basis.FILE)

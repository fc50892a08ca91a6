"""What the container cannot do. Each probe also runs in a careless twin, to show that it would notice."""

import pytest

from tests.deploy.nodes import KUBELET, SECRET_PLACES
from tests.e2e.cluster import until
from tests.e2e.pods import SLEEP, container, pod
from tests.e2e.release import CHART, devices, story
from tests.e2e.test_kubelet_restart import wait_for_plugins, went_stale

# Prints each mount that can be reached and is not read-only. `test -w` would mistake a mode for a mount's flag.
WRITABLE_MOUNTS = """
import os
for _, path, kind, *_ in map(str.split, open("/proc/self/mounts")):
    if (path, kind) == ("/sys/fs/cgroup", "tmpfs"):
        continue  # Under cgroup v1, the runtime's own directory for the container's hierarchies.
    if os.path.exists(path) and not os.statvfs(path).f_flag & os.ST_RDONLY:
        print(path)
"""
# Prints the cgroups that a process could be moved to. It opens them, and writes nothing.
OPEN_CGROUPS = """
for file in $(find /host -maxdepth 5 -name cgroup.procs -path '*/cgroup/*'); do
  if true 2>/dev/null >>$file; then echo open $file; else echo refused $file; fi
done
"""
# What every container has of its own.
RUNTIME_MOUNTS = ("/dev", "/proc", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/sys/firmware")


def start_twin(cluster, agent):
    """The agent's pod without its masks, and with /sys mounted whole. Returns a way to run commands in it."""
    spec = cluster.get("-n", "kube-system", "ds", "podresources-agent")["spec"]["template"]["spec"]
    [own] = spec["containers"]
    mounts = [m for m in own["volumeMounts"] if not m["name"].startswith(("mask-", "sys-", "cgroup"))]
    mounts.append({"name": "sys", "mountPath": "/host/sys", "readOnly": True})
    twin = container(image=own["image"], env=own["env"], securityContext=own["securityContext"], volumeMounts=mounts)
    cluster.start(pod("twin", twin, volumes=[*spec["volumes"], {"name": "sys", "hostPath": {"path": "/sys"}}]))
    return lambda *command, **options: cluster.kubectl("exec", "twin", "--", *command, **options)


def start_with_secret(cluster, name):
    cluster.kubectl("delete", "secret", name, "--ignore-not-found")
    cluster.kubectl("create", "secret", "generic", name, f"--from-literal=key=canary-{name}")
    main = container(volumeMounts=[{"name": "secret", "mountPath": "/secret"}])
    return cluster.start(pod(name, main, volumes=[{"name": "secret", "secret": {"secretName": name}}]))[0]


def secrets(run):
    pattern = "canary-[a-z_./-]+|PRIVATE KEY"
    return set(run("sh", "-c", f"grep -rshoE -D skip '{pattern}' /host/var /run /masks/*/*/*/*; true").splitlines())


@pytest.fixture
def planted(cluster, agent):
    """Plants a canary in each place of kubelet's root where some node has a secret, and returns the canaries."""
    places = " ".join(SECRET_PLACES)
    # The agent runs although none of these exists, and has made none.
    assert cluster.ssh(f"cd {KUBELET}; ls -d {places}", check=False) == ""
    cluster.ssh(f"cd {KUBELET}; for place in {places}; do mkdir -p $(dirname $place); echo canary-$place >$place; done")
    yield {f"canary-{place}" for place in SECRET_PLACES}
    cluster.ssh(f"cd {KUBELET}; rm -r {places} plugins/planted pod-checkpoints/planted")


@pytest.mark.on("default", "containerd-2")
def test_no_secret_can_be_read_and_no_volume_is_pinned(cluster, agent, planted):
    uids = [start_with_secret(cluster, "before")]
    agent.kubectl("rollout", "restart", "ds/podresources-agent")
    agent.wait_for_rollout()
    uids.append(start_with_secret(cluster, "after"))

    assert secrets(agent.exec) == set()
    twin = start_twin(cluster, agent)
    assert secrets(twin) == {"canary-before", "canary-after", "PRIVATE KEY", *planted}
    assert "pods/, pki/" in twin("podresources-agent", "doctor", check=False)

    # Their mounts do reach our namespace, under the mask, and must leave it again.
    def mounted():
        mounts = agent.exec("cat", "/proc/1/mountinfo")
        return [uid for uid in uids if uid in mounts]

    assert mounted() == uids
    cluster.kubectl("delete", "pods", "before", "after")
    until(lambda: not mounted(), mounted)


@pytest.mark.on("default", "cgroup-v1", "containerd-2")
def test_only_the_directories_of_the_socket_and_the_history_are_writable(cluster, agent):
    def writable(run):
        return {path for path in run("python", "-c", WRITABLE_MOUNTS).split() if not path.startswith(RUNTIME_MOUNTS)}

    def cgroups(run):
        return {line.split()[0] for line in run("sh", "-c", OPEN_CGROUPS).splitlines()}

    assert writable(agent.exec) == {"/run/podresources-agent", "/var/lib/podresources-agent"}
    assert cgroups(agent.exec) == {"refused"}
    twin = start_twin(cluster, agent)
    assert any(path.startswith("/host/sys/fs/cgroup") for path in writable(twin))
    assert "open" in cgroups(twin)


def test_the_process_has_no_privilege_and_no_token(agent):
    status = dict(line.split(":\t") for line in agent.exec("cat", "/proc/1/status").splitlines() if ":\t" in line)
    assert status["Name"].startswith("podresources")
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert "serviceaccount" not in agent.exec("cat", "/proc/1/mountinfo")


@pytest.mark.last
def test_the_least_privilege_profile(cluster, agent):
    def limit():
        return agent.get("web").containers[0].enforced.cpu_limit_millis

    cluster.ssh(f"echo canary-plugin >{KUBELET}/device-plugins/planted")
    cluster.start(pod("talker", container(run=f"echo canary-log; {SLEEP}")))
    until(lambda: secrets(agent.exec) == {"canary-log", "canary-plugin"}, lambda: secrets(agent.exec))

    # A rollout takes long, so this one also shows that the probes work on the node's network and without metrics.
    agent.upgrade("-f", CHART / "profiles/least-privilege.yaml", "--set=hostNetwork=true,metrics.enabled=false")
    agent.wait_for_rollout()
    assert secrets(agent.exec) == set()
    assert agent.exec("sh", "-c", f"ls -A /host/var /host{KUBELET}/device-plugins").split()[1:-1] == ["lib"]
    cluster.ssh(f"rm {KUBELET}/device-plugins/planted")

    agent.agree()
    mirror = agent.watch(send_initial_events=True, allow_modified=True, allow_bookmarks=True)
    agent.agree(mirror)
    cluster.start(pod("web", container(cpu="100m", gpu=1)))
    agent.agree(mirror)
    assert len(devices(agent.get("web"))) == 1
    until(lambda: limit() == 100, limit)
    cluster.force_delete("web")
    cluster.start(pod("web", container(cpu="200m")))
    agent.agree(mirror)
    until(lambda: limit() == 200, limit)

    cluster.ssh("systemctl restart kubelet")
    until(lambda: went_stale(mirror))
    wait_for_plugins(cluster)
    agent.agree(mirror)
    assert story(mirror, "talker", "web") == ["ADDED web", "DELETED web POD_ENDED", "ADDED web"]
    assert all(event.uid for event in mirror.changes())
    lacking = {problem.source for problem in agent.call("GetStatus").problems}
    assert lacking - {"dra_manager_state"} == {"pod-logs", "kubelet_internal_checkpoint"}
    agent.exec("podresources-agent", "doctor")  # It exits 1 if any source fails.

"""Lookups by the IDs that the kernel and the runtime really give out."""

import json

import pytest

from podresources_agent.client import Client, UnavailableError
from tests.e2e.cluster import ROOT, until
from tests.e2e.pods import container, pod
from tests.e2e.release import LOCAL_SOCKET, ask
from tests.e2e.test_host_pid import pid_of

# An eBPF program's cgroup ID is the file handle of the process's directory in the v2 hierarchy.
CGROUP_OF = """
import ctypes, struct, sys
paths = dict(line.strip().split(":", 2)[1:] for line in open(f"/proc/{sys.argv[1]}/cgroup"))
handle, mount = ctypes.create_string_buffer(struct.pack("Ii", 8, 0), 16), ctypes.c_int()
if "cpuset" not in paths:
    directory = f"/sys/fs/cgroup{paths['']}".encode()
    assert ctypes.CDLL(None).name_to_handle_at(-100, directory, handle, ctypes.byref(mount), 0) == 0
print(paths.get("cpuset") or paths[""], struct.unpack("IiQ", handle.raw)[2])
"""


def labeller(image, pids):
    """A pod that runs the example on these PIDs and then on its own, with what the manual says that it needs."""
    # Kubelet turns each "$$" in a command into "$".
    script = 'printf "%s\\n" pid "$@" $$$$ | python -c "$EXAMPLE"'
    main = container(
        image=image,
        command=["sh", "-c", script, "sh", *pids],
        env=[{"name": "EXAMPLE", "value": (ROOT / "examples/gpu_processes.py").read_text()}],
        volumeMounts=[{"name": "socket", "mountPath": "/run/podresources-agent", "readOnly": True}],
        securityContext={"runAsUser": 65534, "runAsGroup": 0, "capabilities": {"drop": ["ALL"]}},
    )
    volumes = [{"name": "socket", "hostPath": {"path": "/run/podresources-agent"}}]
    return pod("labeller", main, hostPID=True, restartPolicy="Never", volumes=volumes)


def status_of(cluster, kind="containerStatuses"):
    return cluster.get("pod", "subject")["status"][kind][0]


def summary(reply):
    return reply.pod.uid, reply.container, reply.ended, reply.pod_ended


@pytest.mark.on("default", "cgroup-v1", "containerd-2")
def test_lookups_by_real_ids(cluster, agent, mirror):
    client = Client(LOCAL_SOCKET)
    [uid] = cluster.start(pod("subject", container(gpu=1), initContainers=[container("setup", run="sleep 3")]))
    first, pid = status_of(cluster)["containerID"], pid_of(cluster, cluster.get("pod", "subject"))
    bare = first.partition("://")[2]
    path, number = cluster.ssh(f"python3 - {pid}", text=CGROUP_OF).split()
    assert (number == "0") == (cluster.machine == "cgroup-v1")
    keys = [{"container_id": first}, {"container_id": bare[:13]}, *[{"cgroup_id": int(number)}] * (number != "0")]

    def answers():
        return {summary(client.get(**key)) for key in keys}

    assert answers() == {(uid, "main", False, False)}
    [main] = client.get(uid=uid).pod.containers
    assert (main.id, main.cgroup_path, main.cgroup_id) == (bare, path, int(number))
    assert ask("get", path).stdout.startswith(f"Container main ({bare[:13]}) of pod default/subject.")
    assert f"get --pid {pid}" in ask("who", str(pid)).stdout
    setup = status_of(cluster, "initContainerStatuses")["containerID"]
    assert summary(client.get(container_id=setup)) == (uid, "setup", True, False)
    containers = cluster.ssh(f"ctr -n k8s.io containers list -q 'labels.\"io.kubernetes.pod.uid\"=={uid}'").split()
    [sandbox] = set(containers) - {bare, setup.partition("://")[2]}
    assert summary(client.get(container_id=sandbox)) == (uid, "", False, False)
    if number == "0":
        with pytest.raises(UnavailableError, match="cgroup v1"):
            client.get(cgroup_id=int(cluster.ssh(f"stat -c %i /sys/fs/cgroup/cpuset{path}")))

    cluster.create(labeller(agent.image, [str(pid), "1"]))
    cluster.wait_for_phase("labeller", "Succeeded")
    print(lines := cluster.kubectl("logs", "labeller").splitlines())
    assert {f"{pid},default,subject,main", "1,,,"} <= set(lines)
    assert [line for line in lines if line.endswith(",default,labeller,main")]

    cluster.ssh(f"kill -9 {pid}")
    second = until(lambda: (now := status_of(cluster)).get("started") and now["containerID"] != first and now)
    assert summary(client.get(container_id=second["containerID"])) == (uid, "main", False, False)
    until(lambda: answers() == {(uid, "main", True, False)}, answers)
    story = [line for line in mirror.story() if line.split()[1] == "subject"]
    print(story)
    assert story[0] == "ADDED subject"
    assert set(story[1:]) == {"MODIFIED subject"}

    cluster.kubectl("delete", "pod", "subject")
    [later] = cluster.start(pod("subject"))
    assert later != uid
    keys.append({"container_id": second["containerID"]})
    assert answers() == {(uid, "main", True, True)}
    assert json.loads(ask("get", bare[:13], "-o", "json").stdout)["pod"]["uid"] == uid

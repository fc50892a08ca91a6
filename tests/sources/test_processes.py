"""The node's processes: whether they are in sight, whose they are, and which are busy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from podresources_agent.procfs.cgroup import Memberships
from podresources_agent.sources.processes import threads
from podresources_agent.sources.processes.threads import busy_threads, sees_node
from tests.support.procfs import KERNEL_THREAD, write_task

UID = "0a1b2c3d-1111-2222-3333-444455556666"
ID, OTHER = "a" * 64, "b" * 64
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
SPINNER = """
import os, sys, threading
def spin():
    os.sched_setaffinity(0, {int(sys.argv[1])})
    print(flush=True)
    while True: pass
open("/proc/self/comm", "wb").write(b"a) R (b\\n\\xff")
threading.Thread(target=spin, daemon=True).start()
sys.stdin.read()
"""


def test_a_real_thread_is_found_on_its_cpu_under_the_name_of_its_process():
    cpu = max(os.sched_getaffinity(0))
    command = [sys.executable, "-c", SPINNER, str(cpu)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as spinner:
        spinner.stdout.readline()
        for _ in range(20):  # On a loaded machine, the thread may get less than a tick.
            if found := [each for each in busy_threads(Path("/proc"), [cpu], 0.1) if each.pid == spinner.pid]:
                break
        elsewhere = busy_threads(Path("/proc"), [cpu + 1, *range(cpu)], 0.05)
    assert (found[0].command, found[0].cpu) == (r"a) R (b\n\xff", cpu)
    assert 0 < found[0].cpus <= 1
    assert spinner.pid not in [each.pid for each in elsewhere]


def test_only_threads_that_ran_and_stayed_are_busy(tmp_path, monkeypatch):
    pod = f"0::/../../{SLICE}/cri-containerd-{ID}.scope"
    for pid in range(10, 18):
        write_task(tmp_path, pid, cpu=5 if pid == 17 else 3, used=100)
    write_task(tmp_path, 10, tid=20, cpu=4, used=100)
    now = [0.0]

    def sleep(seconds):
        now[0] += seconds
        write_task(tmp_path, 10, tid=20, command=b"worker", cgroup=pod, cpu=4, used=150)
        write_task(tmp_path, 11, command=b"ksoftirqd/3", cpu=3, used=301, flags=KERNEL_THREAD)
        write_task(tmp_path, 12, cpu=5, used=200)  # It has moved away.
        write_task(tmp_path, 13, cpu=3, used=200, started=8)  # Another process has its PID.
        shutil.rmtree(tmp_path / "14")
        (tmp_path / "15/task/15/stat").write_text("")
        write_task(tmp_path, 17, cpu=3, used=200)  # Its time may have been spent on its earlier CPU.

    monkeypatch.setattr(threads, "time", type("Clock", (), {"sleep": sleep, "monotonic": lambda: now[0]}))
    assert busy_threads(tmp_path, {3, 4}, 2) == [
        (11, "ksoftirqd/3", 3, 1.0, "", "", "kernel"),
        (10, "app", 4, 0.25, UID, ID, ""),
    ]
    assert busy_threads(tmp_path / "missing", {3}, 2) == []


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        (f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-{ID}.scope", (UID, ID, "")),
        (f"0::/../../{SLICE}/crio-{ID}.scope/container", (UID, ID, "")),
        (f"0::/../../{SLICE}/crio-conmon-{ID}.scope", (UID, "", "")),
        (f"0::/../../pod{UID}/crio-conmon-{ID}", (UID, "", "")),
        (f"0::/../../../besteffort/pod{UID}/{ID}", (UID, ID, "")),
        (f"0::/../../pod{UID}/{ID}/kubepods/podnested/{OTHER}", (UID, ID, "")),
        (f"0::/../../pod{UID}/{ID}/system.slice/sshd.service", (UID, ID, "")),
        (f"0::/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}", (UID, ID, "")),
        (f"5:rdma:/\n4:cpu,cpuacct:/kubepods/pod{UID}/{ID}\n0::/system.slice/containerd.service", (UID, ID, "")),
        (f"0::/../cri-containerd-{ID}.scope", ("", ID, f"cri-containerd-{ID}.scope")),
        (f"0::/system.slice/docker-{ID}.scope/kubepods/pod{UID}/{OTHER}", ("", ID, f"docker-{ID}.scope")),
        ("0::/../../../../system.slice/sshd.service", ("", "", "sshd.service")),
        (f"0::/system.slice/podman.service/{ID}", ("", ID, "podman.service")),
        ("0::/podruntime/kubelet", ("", "", "")),
        ("0::/user.slice/user-0.slice/user@0.service/app.slice/x.service", ("", "", "user@0.service")),
        ("3:cpu:/a.service\n1:name=systemd:/system.slice/b\x1b.service\n0::/", ("", "", r"b\x1b.service")),
        ("nonsense", ("", "", "")),
    ],
)
def test_a_cgroup_names_the_pod_or_the_unit(tmp_path, cgroup, expected):
    write_task(tmp_path, 1, cgroup="0::/../../../../init.scope" if ".." in cgroup else "0::/init.scope")
    assert Memberships(tmp_path).of(str(write_task(tmp_path, 9, cgroup=cgroup))) == expected


def test_the_pod_that_a_whole_node_runs_in_is_nobodys_pod(tmp_path):
    node = f"1:name=systemd:/kubepods/podouter/{OTHER}"
    write_task(tmp_path, 1, cgroup=f"{node}/init.scope")
    paths = ("init.scope", "system.slice/kubelet.service", f"kubelet/kubepods/pod{UID}/{ID}")
    found = [Memberships(tmp_path).of(str(write_task(tmp_path, 9, cgroup=f"{node}/{path}"))) for path in paths]
    assert found == [("", "", "init.scope"), ("", "", "kubelet.service"), (UID, ID, "")]


@pytest.mark.parametrize(
    ("own", "init", "expected"),
    [
        pytest.param("/", "/", False, id="own namespace"),
        pytest.param("/", f"/../cri-containerd-{ID}.scope", False, id="shareProcessNamespace"),
        pytest.param("/", f"/../../crio-{ID}.scope/container", False, id="shareProcessNamespace with crun"),
        pytest.param(f"/kubepods/pod{UID}/{OTHER}", f"/kubepods/pod{UID}/{ID}", False, id="shared, under v1"),
        pytest.param("/", None, False, id="hidepid"),
        pytest.param("/", "/../../../../../init.scope", True, id="kind"),
        pytest.param(f"/docker/{ID}/kubepods/pod{UID}/{OTHER}", f"/docker/{ID}/init.scope", True, id="kind under v1"),
    ],
)
def test_without_kernel_threads_the_node_is_seen_if_pid_1_is_outside_the_pod(tmp_path, own, init, expected):
    (tmp_path / "self").symlink_to(write_task(tmp_path, 2, command=b"kthreadd", cgroup=f"0::{own}"))
    if init:
        write_task(tmp_path, 1, cgroup=f"0::{init}")
    assert sees_node(tmp_path) is expected


def test_kernel_threads_show_that_the_node_is_seen(tmp_path):
    assert not sees_node(tmp_path)
    write_task(tmp_path, 2, flags=KERNEL_THREAD)
    assert sees_node(tmp_path)


def test_a_real_pid_namespace_does_not_see_the_node():
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    code = f"import pathlib, {threads.__name__} as t; print(t.sees_node(pathlib.Path('/proc')))"
    assert subprocess.check_output([*unshare, sys.executable, "-c", code], text=True) == "False\n"

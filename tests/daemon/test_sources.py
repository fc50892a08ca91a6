"""Where UIDs come from, and what the daemon does when a source is missing or slow."""

import json
import os
import shutil
import threading
from dataclasses import replace

import pytest

from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.model.pods import Claim, Memory
from tests.support.cgroups import CgroupLayout
from tests.support.kubelet import list_calls
from tests.support.pods import container, pod, static_pod, uids
from tests.support.waiting import TIMEOUT, wait_for


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
@pytest.mark.parametrize("cgroup_root", [(), ("kubelet",)])
def test_uids_in_every_cgroup_layout(make_node, start, version, driver, cgroup_root):
    node = make_node(CgroupLayout(version, driver, cgroup_root))
    pods = (pod("guaranteed", cpus=[1]), pod("burstable"), static_pod("etcd"))
    for each in pods:
        node.run(each)
    assert start().uids() == uids(*pods)


def test_each_checkpoint_can_give_a_uid_without_a_log_directory(node, start):
    pods = (
        pod("cpu", cpus=[1]),
        replace(pod("pod-level"), cpu_ids=(2,)),
        pod("device", gpus=[0]),
        pod("memory", memory=[Memory("memory", 1 << 20, (0,))]),
        pod("claim", claims=[Claim("default", "tpu", cdi_devices=("a/b=c",))]),
    )
    for each in pods:
        node.admit(each)
    (node.kubelet_root / "allocated_pods_state").unlink()
    assert start(admission_timeout="100ms").uids(consistent=True) == uids(*pods)


def test_kubelets_socket_alone_is_enough_and_the_rest_is_named(root, node, start):
    node.list(pod("a", gpus=[0]))
    agent = start(host_root=root / "nowhere", kubelet_socket=node.kubelet.socket, admission_timeout="100ms")
    agent.wait_until_stale(False)
    assert agent.uids(consistent=True) == {"default/a": ""}
    assert {"cgroups", "pod-logs", "cpu_manager_state", "kubelet_internal_checkpoint"} <= agent.problems().keys()
    assert all(problem.consequence for problem in agent.status().problems)


def test_each_path_has_its_own_override(root, node, start):
    pods = (pod("by-log"), pod("by-cpu", cpus=[1]), pod("by-device", gpus=[0]))
    for each in pods:
        node.admit(each)
    node.make_log_directory(pods[0])
    paths = {"kubelet_root": node.kubelet_root, "device_plugins_dir": node.device_plugins, "sys_root": root / "sys"}
    assert start(host_root=root / "nowhere", pod_logs_dir=node.pod_logs, **paths).uids() == uids(*pods)


def test_file_events_alone_bring_every_change(node, start):
    mirror = start(poll_interval="1h").watch()
    a = pod("a", gpus=[0])
    node.run(a)
    mirror.wait_for_changes(1)
    node.delete(a)
    mirror.wait_for_changes(2)
    assert mirror.story() == ["ADDED a", "DELETED a POD_ENDED"]


def test_polling_alone_brings_every_change_at_a_low_rate(node, start):
    a = pod("a")
    node.run(a)
    agent = start(file_events=False)
    mirror = agent.watch()
    node.unlist(a)
    mirror.wait_for_changes(1)
    wait_for(lambda: list_calls(node.kubelet) >= 4)
    times = [at for _, at in node.kubelet.calls[2:]]
    assert len(times) <= 2 * (times[-1] - times[0]) + 1


def test_the_daemon_can_start_before_kubelet_has_made_any_directory(make_node, start):
    agent = start(ready=False)
    agent.wait_for_problem("kubelet", "no such file")
    node, a = make_node(), pod("a")
    node.run(a)
    agent.wait_until_ready()
    assert agent.uids(consistent=True) == uids(a)


def test_after_a_reboot_old_files_give_no_uid_and_hide_no_pod(node, start):
    returns, replaced = pod("returns"), pod("replaced", gpus=[0])
    for each in (returns, replaced, pod("gone", cpus=[1])):
        node.run(each)
        node.cgroups.remove(each)
        os.utime(node.log_directory(each) / "main", (0, 0))
    node.kubelet.pods = (returns, replaced)
    agent = start(admission_timeout="100ms")
    assert agent.uids(consistent=True) == {"default/returns": "", "default/replaced": ""}

    successor = pod("replaced", gpus=[0])
    node.run(returns)
    node.run(successor)
    assert agent.uids(consistent=True) == uids(returns, successor)


def test_a_hung_kubelet_makes_answers_stale_and_does_not_hold_up_the_exit(node, start):
    agent = start(kubelet_timeout="1s", forked=False)
    released = threading.Event()
    node.kubelet.answers[LIST] = lambda request: released.wait(TIMEOUT) and b""
    try:
        agent.wait_for_problem("kubelet", "no answer")
        assert agent.list().stale
        assert agent.stop() == 0
    finally:
        released.set()


def test_a_repeating_fault_is_logged_once_and_so_is_its_end(node, start):
    agent = start(log_format="json")
    shutil.rmtree(node.pod_logs)
    agent.read_kubelet(times=6)
    node.pod_logs.mkdir()
    wait_for(lambda: "pod-logs" not in agent.problems())
    lines = [line for line in map(json.loads, agent.log().splitlines()) if "pod-logs" in line["message"]]
    assert [line["level"] for line in lines] == ["warning", "info"]


def test_secrets_in_a_checkpoint_and_escapes_in_a_name_never_reach_the_log(node, start):
    agent = start(log_level="debug", admission_timeout="50ms")
    checkpoint = node.device_plugins / "kubelet_internal_checkpoint"
    for text, cause in [
        ('{"Data": {"PodDeviceEntries": [{"AllocResp": "c2VjcmV0", "PodUID": 1}]}}', "PodUID"),
        ('{"Data": {"PodDeviceEntries": [{"AllocResp": "c2VjcmV0', "not valid JSON"),
    ]:
        checkpoint.write_text(text)
        assert "c2VjcmV0" not in agent.wait_for_problem("kubelet_internal_checkpoint", cause)
    node.list(pod("evil\x1b[2J\nforged", container()))
    agent.list(consistent=True)
    assert "c2VjcmV0" not in agent.log()
    assert r"evil\x1b[2J\nforged" in agent.log()


def test_what_a_starting_kubelet_said_is_allocatable_never_goes_out_as_fresh(node, start):
    a = pod("a")
    node.run(a)
    node.unlist(a)
    agent = start(poll_interval="1h", file_events=False)
    assert agent.allocatable().stale
    node.kubelet.allocatable = Allocatable(cpu_ids=(1, 2))
    node.list(a)
    agent.list(consistent=True)
    assert (agent.allocatable().stale, agent.allocatable().cpu_ids) == (False, [1, 2])


def test_a_hung_allocatable_call_delays_no_pod(node, start):
    agent = start(kubelet_timeout="1h")
    released = threading.Event()
    node.kubelet.answers[GET_ALLOCATABLE] = lambda request: released.wait(2 * TIMEOUT) and b""
    try:
        pods = [pod("a"), pod("b")]
        for count, each in enumerate(pods, 1):
            node.run(each)
            assert agent.uids(consistent=True) == uids(*pods[:count])
    finally:
        released.set()

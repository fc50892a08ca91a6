"""In-place resize, from the node's files alone."""

import json

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.simulator.files import put
from tests.support.pods import pod
from tests.support.recording import frames

MIB = 1 << 20
SMALL = {"requests": {"cpu": "250m", "memory": "32Mi"}, "limits": {"cpu": "1"}}
AS_SERVED = pb.Resources(cpu_request_millis=250, memory_request_bytes=32 * MIB, cpu_limit_millis=1000)


def test_a_real_resize_is_modified_under_the_same_uid(recorded, start):
    first, *rest = frames("lifecycle")
    recorded.play(first)
    agent = start(poll_interval="1h")
    mirror, before = agent.watch(), agent.get("web")

    def limits(served):
        views = (served.containers[0].enforced, served.containers[0].allocated)
        return [(view.cpu_limit_millis, view.memory_limit_bytes) for view in views]

    assert limits(before) == [(500, 64 * MIB)] * 2
    for frame in rest:
        if frame["t"] < 25:
            recorded.play(frame)
    mirror.wait(lambda: mirror.changes() and limits(mirror.changes()[-1].pod) == [(1000, 96 * MIB)] * 2)
    assert set(agent.settled_story(mirror)) == {"MODIFIED web"}

    after = agent.get("web")
    container = after.containers[0]
    assert (after.uid, after.qos_class, after.HasField("resize")) == (before.uid, "Burstable", False)
    assert (container.allocated.cpu_request_millis, container.enforced.cpu_weight) == (500, 20)
    assert not container.HasField("desired")
    assert [agent.get(name).qos_class for name in ("trainer", "idle")] == ["Guaranteed", "BestEffort"]
    assert container.enforced.oom_group
    assert (container.enforced.HasField("swap_limit_bytes"), container.enforced.swap_limit_bytes) == (True, 0)


def wrapped(content):
    return {"data": json.dumps(content), "checksum": 1}


@pytest.mark.parametrize(
    ("name", "state", "expected"),
    [
        (
            "pod_status_manager_state",
            {"allocationEntries": {"u": {"main": SMALL["requests"]}}, "checksum": 1},
            pb.Resources(cpu_request_millis=250, memory_request_bytes=32 * MIB, limits_unknown=True),
        ),
        ("pod_status_manager_state", wrapped({"allocationEntries": {"u": {"main": SMALL}}}), AS_SERVED),
        ("allocated_pods_state", wrapped({"entries": {"u": {"ContainerResources": {"main": SMALL}}}}), AS_SERVED),
    ],
    ids=["1.27", "1.32", "1.33"],
)
def test_allocated_from_each_kubelets_checkpoint(node, start, name, state, expected):
    node.run(pod("a", uid="u"))
    (node.kubelet_root / "allocated_pods_state").unlink()
    put(node.kubelet_root / name, json.dumps(state))
    assert start().get("a").containers[0].allocated == expected


def test_pod_level_resources(node, start):
    node.run(pod("a", uid="u"))
    entry = {"ContainerResources": {"main": {}}, "PodLevelResources": SMALL}
    put(node.kubelet_root / "allocated_pods_state", json.dumps(wrapped({"entries": {"u": entry}})))
    served = start().get("a")
    assert (served.allocated, served.containers[0].allocated) == (AS_SERVED, pb.Resources())
    assert served.containers[0].HasField("allocated")

"""A real pod from kubelet's Pods API, with each of its bytes damaged in turn."""

import base64

from podresources_agent.enrich.pod import PodSources, Surroundings, describe_pod
from podresources_agent.messages.pods import pod_message
from podresources_agent.model.pods import Container, Pod
from podresources_agent.sources.kubelet.pod_objects import KubeletPods
from tests.support.recording import frames


def test_a_damaged_pod_is_served_or_ignored_and_never_quoted(caplog):
    recorded = (pod for frame in frames("kubelet-1.36") for pod in (frame.get("pods") or {}).values() if pod)
    data = next(data for data in map(base64.b64decode, recorded) if b"Deferred" in data)
    assert b"hunter2" in data
    pods, listed, served = KubeletPods(["*"]), Pod("default", "web", (Container("main"),)), 0
    for at in range(len(data)):
        pods.replace([data[:at] + b"\xff" + data[at + 1 :]])
        for pod in pods.unfinished().values():
            message = pod_message(describe_pod(listed, PodSources(api_pod=pod), {}, Surroundings()), 1)
            assert b"hunter2" not in message.SerializeToString()
            served += 1
    assert 0 < served < len(data)
    assert "hunter2" not in caplog.text

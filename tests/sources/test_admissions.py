"""The formats of allocated_pods_state that came after 1.37, and those that have yet to come."""

import json
import pickle
from base64 import b64encode

import pytest
from google.protobuf.wrappers_pb2 import BytesValue

from podresources_agent.api import kubelet_pods_pb2 as pb
from podresources_agent.model.pods import POD_LEVEL
from podresources_agent.model.resources import Resources
from podresources_agent.sources.checkpoints.admissions import AdmissionCheckpoint, parse_admissions
from tests.support.pods_api import encode_pod

SECRET = "hunter2-is-the-password"
ONE_CPU = Resources(cpu_request_millis=1000)


def container(name, cpu="1"):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, "env": [{"name": "TOKEN", "value": SECRET}]}


def pod(uid, cpu="1", **spec):
    return encode_pod({"metadata": {"uid": uid}, "spec": {"containers": [container("main", cpu)], **spec}})


def pod_list(*pods):
    """An empty `metadata` is field 1, and each pod is a field 2."""
    return b"\x0a\x00" + b"".join(b"\x12" + BytesValue(value=each).SerializeToString()[1:] for each in pods)


def entries(*uids):
    return {"entries": {uid: {"ContainerResources": {"main": {"requests": {"cpu": "1"}}}} for uid in uids}}


def file(content, **fields):
    return json.dumps({**fields, "data": json.dumps(content, separators=(",", ":")), "checksum": 1}).encode()


def v2(*pods, encoded=None, **others):
    return file({"podList": b64encode(encoded or pod_list(*pods)).decode(), **others}, version="v2")


@pytest.mark.parametrize("for_older_kubelets", [{}, entries("u")], ids=["alone", "with entries"])
def test_names_and_amounts_come_from_the_pod_specs(for_older_kubelets):
    whole = {"requests": {"cpu": "4", "memory": "1Gi"}, "limits": {"cpu": "4500m", "memory": "2Gi", "a.b/c": "1"}}
    data = v2(
        pod("u", initContainers=[container("init", "2"), {"name": "bare"}], resources=whole), **for_older_kubelets
    )
    names, resources = parse_admissions(data)["u"]
    assert names == {"init", "bare", "main"}
    assert resources == {
        "init": Resources(cpu_request_millis=2000),
        "bare": Resources(),
        "main": ONE_CPU,
        POD_LEVEL: Resources(4000, 4500, 1 << 30, 2 << 30),
    }


def test_changes_are_followed_through_an_upgrade_and_a_rollback():
    follower = AdmissionCheckpoint()
    assert follower.update(file(entries("a", "b", "c"))) == {"a", "b", "c"}
    assert follower.update(v2(pod("a"), pod("c"), **entries("a", "c"))) == {"b"}
    assert follower.update(v2(pod("a", "2"), pod("c"), pod("d"))) == {"a", "d"}
    assert follower.allocated["a"] == {"main": Resources(cpu_request_millis=2000)}
    assert follower.update(file(entries("a", "c"))) == {"a", "d"}
    assert follower.allocated == {"a": {"main": ONE_CPU}, "c": {"main": ONE_CPU}}
    assert follower.update(v2()) == {"a", "c"}
    assert follower.admitted == {}


def test_nothing_else_of_a_spec_is_kept():
    follower = AdmissionCheckpoint()
    follower.update(v2(pod("u"), **entries("u")))
    kept = pickle.dumps(follower)
    assert SECRET.encode() not in kept
    assert b64encode(pod_list(pod("u")))[:40] not in kept


@pytest.mark.parametrize(
    "data",
    [b'{"checksum":0}', file({}), file({"resizeStatusEntries": {"u": "Deferred"}}), file({}, version="v2"), v2()],
)
def test_a_node_may_have_no_pods(data):
    assert parse_admissions(data) == {}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (file(entries("u"), version="v3"), "version is not supported"),
        (file(entries("u"), version=2), "version has an unexpected form"),
        (file(entries("u"), version="v2"), "format is not supported"),
        (file({"pods": [SECRET]}), "format is not supported"),
        (json.dumps({"pods": [SECRET], "checksum": 1}).encode(), "format is not supported"),
        (file({"entries": {"u": {"spec": SECRET}}}), "ContainerResources is missing"),
        (json.dumps({"version": "v2", "data": "CgA=", "checksum": 1}).encode(), "not valid JSON"),
        (file({"podList": f"é {SECRET}"}, version="v2"), "podList cannot be decoded"),
        (v2(encoded=pod_list(pod("u"))[:-1]), "podList cannot be decoded"),
        (v2(encoded=b"\x10\x01"), "podList has an unexpected form"),
        (v2(pod("u")[:-1]), "a pod in podList cannot be decoded"),
        (v2(pod("")), "lacks a valid UID"),
        (v2(pb.Pod(metadata={"uid": "u"}).SerializeToString().replace(b"u", b"\xff")), "lacks a valid UID"),
        (v2(pod("u", "much")), "requests.cpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unknown_or_broken_file_is_unreadable_and_erases_nothing(data, cause):
    follower = AdmissionCheckpoint()
    follower.update(file(entries("a", "u")))
    with pytest.raises(ValueError, match=cause) as raised:
        follower.update(data)
    assert SECRET not in str(raised.value)
    assert follower.allocated.keys() == {"a", "u"}

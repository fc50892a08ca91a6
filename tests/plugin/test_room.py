"""`fit` across a cluster: what the scheduler would use, and where moved pods would go."""

import json

import pytest

from tests.fit.machines import GPU, spec, wants
from tests.fit.objects import deployment, machine, thing, workflow
from tests.support.cluster_api import NARROW_ROLE, Pod
from tests.support.past import next_second, settled
from tests.support.plugin import document, expect, plugin
from tests.support.pods import pod

# A node has room for three: NUMA node 0 has two CPUs to give, and NUMA node 1 has four.
TRAINER = spec(wants(2, gpu=1))
ALLOCATABLE = {"cpu": "6", "memory": "12Gi", "pods": "110", GPU: "4"}


def owned(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def requesting(**requests):
    return {"containers": [{"name": "a", "resources": {"requests": requests, "limits": dict(requests)}}]}


def fit(*objects, options=""):
    return plugin(f"fit -f - {options}", stdin="\n".join(map(json.dumps, objects)))


@pytest.fixture
def cluster(fleet):
    """The trainer has room for 1 on node-a, for 2 on node-b, and for none on node-c."""

    def run(node, name, cpus, owner):
        fleet.run(node, pod(name, cpus=cpus, namespace="video"), spec=requesting(cpu=str(len(cpus)), memory="1Mi"))
        fleet.api.pods["video", name].metadata |= owner

    for node in fleet.api.nodes.values():
        node.allocatable = dict(ALLOCATABLE)
    run("node-a", "big", [4, 5, 6, 7], owned("DaemonSet", "big"))
    run("node-b", "encoder", [2], owned("ReplicaSet", "encoder-1"))
    run("node-c", "one", [2], owned("DaemonSet", "one"))
    run("node-c", "bare", [4, 5, 6], {})
    return fleet


def test_the_room_of_a_cluster_and_what_to_move(cluster):
    done = fit(deployment("trainer", TRAINER, 8))
    print(done.output)
    expect(done, 1, "Deployment/trainer: room for 3 of 8 replicas, on 2 of 3 nodes")
    expect(done, 1, "9 free GPUs are stranded for this pod: they have too few CPUs beside them.")
    expect(done, 1, "node-b admitted 2 2 (short: cpu)", "node-c rejected 0 4 (short: cpu)")
    assert "Left out" not in done.output
    expect(fit(deployment("trainer", TRAINER, 3)), 0, "room for 3 of 3 replicas")
    expect(fit(deployment("trainer", TRAINER, 4), options="--without video/encoder"), 0, "room for 4 of 4")

    done = fit(deployment("trainer", TRAINER, 4), options="--make-room")
    expect(done, 1, "Moving video/encoder from node-b makes room for 1 more. video/encoder would fit on node-c.")
    assert "video/bare" not in done.output
    done = fit(deployment("trainer", TRAINER, 8), options="--make-room")
    print(done.output)
    # The encoder has gone to node-c, so that node's own remedy no longer holds.
    expect(done, 1, "That still leaves 4 replicas without room. After these moves, run the command again.")
    cluster.api.pods["video", "encoder"].spec["nodeSelector"] = {"kubernetes.io/hostname": "node-b"}
    done = fit(deployment("trainer", TRAINER, 8), options="--make-room")
    expect(
        done,
        1,
        "video/encoder would fit on no other node",
        "Moving video/bare (no controller) from node-c makes room for 2",
    )
    [summary] = document(fit(deployment("trainer", TRAINER, 4), options="--make-room -o json"))["pods"]
    moved = {"namespace": "video", "name": "encoder", "controller": "WORKLOAD", "fits_on": ""}
    assert summary["moves"] == [{"node": "node-b", "gain": 1, "gave_up": False, "pods": [moved]}]


def test_a_pod_that_is_not_found_is_bad_input_only_if_every_node_answered(cluster):
    expect(fit(thing("Pod", spec=TRAINER), options="--without video/other"), 2, "no node has the pod video/other")
    cluster.add_down_node("node-d")
    expect(fit(thing("Pod", spec=TRAINER), options="--without video/other"), 3, "no answer from node node-d")


def test_cordons_taints_selectors_requests_and_the_pod_count_are_applied(cluster):
    nodes, trainer = cluster.api.nodes, deployment("trainer", TRAINER, 3)
    nodes["node-a"].spec = {"unschedulable": True}
    expect(fit(trainer), 1, "room for 2 of 3 replicas, on 1 of 3 nodes", "the node is cordoned")
    expect(fit(thing("Pod", spec=TRAINER), options="--node node-a"), 1, "Pod/x: no room The node is cordoned")
    nodes["node-a"].spec = {"taints": [{"key": "team", "effect": "NoSchedule"}]}
    expect(fit(deployment("trainer", TRAINER | {"tolerations": [{"operator": "Exists"}]}, 3)), 0)
    selected = deployment("trainer", TRAINER | {"nodeSelector": {"kubernetes.io/hostname": "node-a"}}, 1)
    expect(fit(selected), 1, "ruled out on 3 nodes", "taint team:NoSchedule", "lacks the label")

    # The scheduler has bound this pod, and kubelet has not seen it yet.
    cluster.api.add(Pod("web", "shared", "node-b", spec=requesting(cpu="1500m")))
    expect(fit(trainer), 1, "room for 1 of 3", "the other pods' requests leave 1500m CPU")
    cluster.api.pods["web", "shared"].status_fields["phase"] = "Succeeded"
    nodes["node-b"].allocatable["pods"] = "2"
    expect(fit(trainer), 1, "room for 0 of 3", "node-b no room 0", "the node allows 2 pods")


def test_a_node_that_lacks_a_resource_has_no_room_unless_dra_may_serve_it(cluster):
    tpu = thing("Pod", spec=spec(wants(limits={"example.com/tpu": 1})))
    expect(fit(tpu), 1, "no room on 3 nodes", "1 example.com/tpu, and the node has none")
    served = {"metadata": {"name": "tpu"}, "spec": {"extendedResourceName": "example.com/tpu"}}
    cluster.api.others["resource.k8s.io/v1/deviceclasses"] = [served]
    expect(fit(tpu), 3, "cannot tell on 3 nodes")
    cluster.api.nodes["node-a"].allocatable["example.com/tpu"] = "1"
    expect(fit(tpu), 0, "admitted on 1 node")


def test_running_replicas_and_daemon_sets(cluster):
    labels = {"pod-template-hash": "5d8f7"}
    for name, cpu in (("a", "2"), ("b", "2"), ("old", "1")):
        limits = requesting(cpu=cpu, memory="1Mi", **{GPU: "1"})
        cluster.api.add(Pod("ml", name, "elsewhere", labels, spec=limits, metadata=owned("ReplicaSet", "web-5d8f7")))
    expect(
        fit(deployment("web", TRAINER, 5), options="-n ml"), 0, "room for 3 of 3", "has 2 already", "1 pod with other"
    )
    expect(fit(deployment("web", TRAINER, 5)), 1, "room for 3 of 5")
    # One node is asked only about itself, and these run elsewhere.
    expect(fit(deployment("web", TRAINER, 2), options="-n ml --node node-c"), 1, "room for 0 of 2")
    moved = deployment("web", TRAINER | {"nodeSelector": {"kubernetes.io/hostname": "node-b"}}, 2)
    expect(fit(moved, options="-n ml"), 0, "room for 2 of 2", "3 pods with other")
    del cluster.api.pods["ml", "a"].spec["containers"][0]["resources"]["limits"]["cpu"]
    expect(fit(deployment("web", TRAINER, 2), options="-n ml"), 0, "has 1 already")
    nowhere = deployment("new", TRAINER | {"nodeSelector": {"pool": "typo"}}, None, "DaemonSet")
    expect(fit(nowhere), 1, "ruled out on 3 nodes")
    daemon = deployment("one", spec(wants(1)), None, "DaemonSet")
    expect(fit(daemon, options="-n video"), 0, "room for 2 of 2 replicas", "one of its pods runs here already")
    expect(fit(deployment("new", TRAINER, None, "DaemonSet")), 1, "room for 2 of 3 replicas")


def test_a_large_workload_on_a_full_node_still_fits_in_a_request(cluster):
    for number in range(2000):
        node, spec = "node-a" if number < 700 else "elsewhere", requesting(cpu="1m", memory="1Mi")
        name, labels = f"web-5d8f7-{number:040}", {"pod-template-hash": "5d8f7"}
        cluster.api.add(Pod("n" * 63, name, node, labels, spec=spec, metadata=owned("ReplicaSet", "web-5d8f7")))
    expect(fit(deployment("web", TRAINER, 3), options=f"--make-room -n {'n' * 63}"), 1, "Moving video/encoder")


def test_the_objects_of_a_file_together(cluster):
    wide = deployment("wide", spec(wants(4)), 1)
    # The trainer could take node-b too, which is the only place for the wide pod.
    expect(fit(deployment("trainer", TRAINER, 1), wide), 0, "Together: room for all")
    done = fit(deployment("trainer", TRAINER, 2), wide)
    expect(done, 1, "each fits alone, but not all at once", "Deployment/wide has room for 0 of 1")
    expect(fit(deployment("trainer", TRAINER, 3), deployment("off", TRAINER, 0)), 0, "asks for no replicas")
    together = document(fit(wide, deployment("trainer", TRAINER, 2), options="-o json"))["together"]
    assert [(each["least"], each["needed"]) for each in together["pods"]] == [(1, 1), (1, 2)]


def test_together_is_a_certain_no_only_if_no_spread_would_do(fleet):
    for node in fleet.api.nodes.values():
        node.allocatable = dict(ALLOCATABLE)
    small = deployment("small", spec(wants("100m")), None, "DaemonSet")
    expect(fit(deployment("trainer", TRAINER, 3), small), 0, "room for all")
    # One trainer on each node would leave room for these, but all three are tried on the first.
    wide = deployment("wide", spec(wants(4)), 3)
    expect(fit(deployment("trainer", TRAINER, 3), wide), 3, "perhaps not all", "only one way of spreading the pods")
    expect(fit(deployment("trainer", TRAINER, 4), wide), 1, "but not all at once")
    for node in fleet.api.nodes.values():
        node.allocatable["cpu"] = "60"
    expect(fit(deployment("one", spec(wants(4)), 2), deployment("other", spec(wants(4)), 2)), 1, "but not all at once")


def test_a_moved_pod_must_not_take_the_room_of_a_new_replica(cluster):
    """On node-a the encoder would get one of the two CPUs of NUMA node 0, although one is free on NUMA node 1."""
    cluster.delete("node-a", next(each for node, each in cluster._running if node == "node-a"))
    cluster.run("node-a", pod("three", cpus=[4, 5, 6]), spec=requesting(cpu="3"))
    cluster.api.pods["default", "three"].metadata |= owned("DaemonSet", "three")
    cluster.api.nodes["node-c"].spec = {"unschedulable": True}
    expect(fit(deployment("trainer", TRAINER, 4), options="--make-room"), 1, "video/encoder would fit on no other node")


def test_operators_pass_on_the_choice_of_nodes(cluster):
    for node in cluster.api.nodes.values():
        node.spec = {"taints": [{"key": "team", "effect": "NoSchedule"}]}
    tolerant, step = {"tolerations": [{"operator": "Exists"}]}, {"name": "a", "container": wants(gpu=1)}
    expect(fit(workflow(step, **tolerant)), 0, "admitted on 3 nodes")
    expect(fit(workflow(step | {"nodeSelector": {"pool": "none"}}, **tolerant)), 1, "lacks the label pool=none")
    (guest := machine())["spec"] |= tolerant
    assert ("taint" in fit(machine()).output, "taint" in fit(guest).output) == (True, False)


def test_what_is_left_out_is_named_in_one_line(cluster):
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}
    spread = deployment("trainer", TRAINER | {"affinity": {"podAntiAffinity": rule}}, 3)
    cluster.api.quotas.add("default")
    expect(fit(spread), 0, "Not considered: pod anti-affinity and the namespace's quota.")
    cluster.api.rules = NARROW_ROLE
    done = fit(deployment("trainer", TRAINER, 4), options="--make-room")
    expect(
        done,
        1,
        "room for 3 of 4",
        "Not considered: replicas that already run and other pods' requests that the agent",
    )
    expect(done, 1, "It is unknown whether video/", "controllers are unknown")


def test_why_ends_with_the_remedy_if_room_was_the_cause(cluster):
    def why(reason):
        status = {"phase": "Failed", "reason": reason, "message": "Pod was rejected: no", "startTime": at.isoformat()}
        cluster.api.add(Pod("ml", "late", "node-c", spec=TRAINER, status_fields=status))
        return plugin("why ml/late")

    settled(cluster.daemons["node-c"])
    at = next_second()
    cluster.api.nodes["node-c"].spec = {"taints": [{"key": "team", "effect": "NoSchedule"}]}
    expect(why("TopologyAffinityError"), 0, "Now: Moving video/bare (no controller) makes room for 1 more.")
    assert document(plugin("why ml/late -o json"))["now"]["moves"][0]["gain"] == 1
    assert "Now:" not in why("SysctlForbidden").output
    cluster.delete("node-c", next(each for _, each in cluster._running if each.name == "bare"))
    expect(why("TopologyAffinityError"), 0, "Now: The node has room for a pod like it.")

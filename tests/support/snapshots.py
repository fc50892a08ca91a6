"""A node with something for every command to tell, and the questions to put to any node."""

import json

from podresources_agent.model.devices import Device
from podresources_agent.model.pods import Memory
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import NODE, container_json, pod_json
from tests.support.dra import BUS_ID, claim, device, device_json, slice_json
from tests.support.hardware import A, B, add_device_node, add_nvidia_gpu, reply
from tests.support.past import next_second, settled
from tests.support.pcie import GPU_CLASS, NIC_CLASS, add_pci
from tests.support.pods import pod
from tests.support.waiting import wait_for

GPUS, NICS, SECRET = "nvidia.com/gpu", "example.com/nic", "hunter2"
GPU_A, GPU_B, NIC, CLAIMED = "0000:13:00.0", "0000:92:00.0", "0000:14:00.0", "0000:93:00.0"


def manifest(**limits):
    return {"kind": "Pod", "metadata": {"name": "job"}, "spec": {"containers": [container_json(limits=limits)]}}


def busy_node(node, api, start, **settings):
    """Returns its agent, and a time at which the pod `early` held GPU B."""
    a, b, nic = Device(GPUS, A, (0,)), Device(GPUS, B, (1,)), Device(NICS, NIC, (0,))
    node.install(two_socket_machine(), [a, b, nic])
    for path, kind, numa_node in (
        ("10:01.0/11:00.0/12:00.0/13:00.0", GPU_CLASS, 0),
        ("10:01.0/11:00.0/12:01.0/14:00.0", NIC_CLASS, 0),
        ("90:02.0/92:00.0", GPU_CLASS, 1),
        ("90:03.0/93:00.0", NIC_CLASS, 1),
    ):
        add_pci(node.root, path, kind, numa_node)
    add_nvidia_gpu(node.root, GPU_A, A, 0)
    add_nvidia_gpu(node.root, GPU_B, B, 1)
    add_device_node(node.root, NIC, "infiniband", "mlx5_0", has_node=False)
    api.put(slice_json("nics", device_json("nic-0", {BUS_ID: CLAIMED}), device_json("nic-1"), node=NODE))

    def run(each, **labels):
        asked = container_json("main", requests={"cpu": "2500m"})
        api.put(pod_json(each.name, each.uid, namespace=each.namespace, containers=[asked], labels=labels))
        node.run(each)
        node.enforce(each)
        return each

    trainer = pod("trainer", namespace="ml", cpus=[2, 3], devices=[a, nic], memory=[Memory("memory", 1 << 30, (0,))])
    node.replies[trainer.uid, GPUS] = reply({"NVIDIA_VISIBLE_DEVICES": A, "KEY": SECRET}, [f"/dev/{SECRET}"])
    run(trainer, team="vision", tier="gold")
    early = run(pod("early", namespace="video", devices=[b]), team="codecs", tier="gold")
    run(pod("router", claims=[claim("uplink", device("nic-0"))]))
    sources = {"pod_metadata": True, "dra_inventory": True, "kubeconfig": api.kubeconfig, "labels": "team"}
    agent = start(node_name=NODE, **(sources | settings))
    wait_for(lambda: all(each.HasField("resize") for each in agent.list().pods) and agent.allocatable().dra_devices)

    at = next_second()
    asked = container_json("main", limits={GPUS: "1"}, env=[{"name": "KEY", "value": SECRET}])
    status = {"phase": "Failed", "reason": "TopologyAffinityError", "startTime": f"{at:%Y-%m-%dT%H:%M:%SZ}"}
    status["message"] = "Pod was rejected: Resources cannot be allocated with Topology locality"
    owner = [{"kind": "Job", "name": "late", "controller": True}]
    api.put(pod_json("late-0", namespace="ml", containers=[asked], ownerReferences=owner) | {"status": status})
    wait_for(lambda: "rejected ml/late-0" in agent.log())
    then = settled(agent)
    node.delete(early)
    api.delete("early", "video")
    node.checkpoint()
    wait_for(lambda: "video/early" not in agent.uids(consistent=True))
    return agent, then


def questions(ask, directory):
    """Yields the arguments of every command, for the pods and devices that one node has. `ask` returns its JSON."""
    pods, offered = ask("list")["pods"], ask("free")
    yield from (["list"], ["list", "--exclusive"], ["free"], ["topology"], ["check", "--measure", "0"])
    yield from (["get", f"{each['namespace']}/{each['name']}"] for each in pods[:5])
    for each in (each for listed in pods[:2] for each in listed["containers"] if each["id"]):
        yield ["get", "--container-id", each["id"][:13]]
        yield from [["get", "--cgroup-id", each["cgroup_id"]]] if int(each["cgroup_id"]) else ()
    things = [each["id"] for each in offered["devices"][:8]] + [each["name"] for each in offered["dra_devices"][:8]]
    things += [name for each in offered["physical_devices"][:8] for name in each["names"]]
    yield from (["who", thing] for thing in dict.fromkeys([*things, "cpu:2-3", "GPU-none"]))
    for number, resource in enumerate(["cpu", *(each["resource_name"] for each in offered["total"]["devices"])]):
        file = directory / f"pod-{number}.json"
        file.write_text(json.dumps(manifest(**{"cpu": "2", "memory": "64Mi", resource: "1"})))
        yield from (["fit", "-f", file], ["fit", "-f", file, "--replicas", "64", "--make-room"])

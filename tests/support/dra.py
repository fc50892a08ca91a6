"""Short ways to write claims and ResourceSlices."""

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.pods import Claim, ClaimDevice
from podresources_agent.sources.apiserver.attributes import AttributeMap
from podresources_agent.sources.apiserver.slices import SliceTable

DRIVER, POOL = "gpu.example.com", "node-a"
NUMA_NODE, BUS_ID, PCIE_ROOT = (f"resource.kubernetes.io/{name}" for name in ("numaNode", "pciBusID", "pcieRoot"))


def device(name, *requests, driver=DRIVER, share_id=""):
    return ClaimDevice(driver, POOL, name, share_id, requests)


def claim(name, *devices, namespace="default"):
    """A device can be given by its name."""
    return Claim(namespace, name, tuple(device(each) if isinstance(each, str) else each for each in devices))


def device_json(name, attributes=(), **fields):
    types = {int: "int", str: "string", list: "ints"}
    return {"name": name, "attributes": {k: {types[type(v)]: v} for k, v in dict(attributes).items()}, **fields}


def gpu_json(number, **fields):
    """GPUs 0 and 1 are on NUMA node 0, 2 and 3 on node 1, and so on in turn."""
    node = number // 2 % 2
    attributes = {NUMA_NODE: node, PCIE_ROOT: f"pci0000:{8 * node}1", "uuid": f"GPU-{number:08}"}
    return device_json(f"gpu-{number}", attributes, **fields)


def slice_json(name, *devices, driver=DRIVER, pool=POOL, generation=1, count=1, version="v1", node="node-a", **spec):
    if version == "v1beta1":
        devices = [{"name": each["name"], "basic": {k: v for k, v in each.items() if k != "name"}} for each in devices]
    pool = {"name": pool, "generation": generation, "resourceSliceCount": count}
    return {
        "apiVersion": f"resource.k8s.io/{version}",
        "kind": "ResourceSlice",
        "metadata": {"name": name},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices), **spec},
    }


def result_json(device, *, driver=DRIVER, request="gpu", **fields):
    return {"request": request, "driver": driver, "pool": POOL, "device": device, **fields}


def claim_json(name, *results, pods=(), namespace="default"):
    """An allocated ResourceClaim. `pods` are the UIDs that it is reserved for."""
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"namespace": namespace, "name": name},
        "status": {
            "allocation": {"devices": {"results": list(results)}},
            "reservedFor": [{"resource": "pods", "name": "pod", "uid": uid} for uid in pods],
        },
    }


def holders(agent, thing):
    reply = agent.stub.GetHolders(pb.GetHoldersRequest(thing=thing))
    return sorted((each.name, each.container, each.claim) for each in reply.holdings)


def pools_of(*slices):
    table = SliceTable(AttributeMap(()))
    table.replace(slices)
    return table.pools()

"""Seeded pods for the lab's node, sized so that many only just fit, and many only just do not."""

from tests.e2e.pods import container, pod

CPUS = {"100m": 5, "1500m": 1, "1": 6, "2": 6, "2000m": 1, "3": 2, "4": 2, "5": 1}
MEMORY = {"64Mi": 12, "200M": 3, "0.5Gi": 3, "1Gi": 3, "1.5Gi": 2, "2Gi": 1, "3Gi": 1, "0.1Gi": 0.3}
EXTRAS = {
    "hugepages-2Mi": (0.2, {"16Mi": 2, "64Mi": 3, "100Mi": 2, "160Mi": 1}),
    "example.com/gpu": (0.45, {"0": 0.5, "1": 7, "2": 4, "3": 1}),
    "example.com/fpga": (0.08, {"1": 1}),
    "example.com/nic": (0.08, {"1": 3, "2": 1}),
}


def random_pod(random, name):
    def pick(weights):
        return random.choices(list(weights), list(weights.values()))[0]

    is_guaranteed = random.random() < 0.85

    def one(name, **fields):
        limits = {"cpu": pick(CPUS), "memory": pick(MEMORY)}
        limits |= {resource: pick(amounts) for resource, (odds, amounts) in EXTRAS.items() if random.random() < odds}
        resources = {"limits": limits} if is_guaranteed else {"limits": limits, "requests": {"cpu": "10m"}}
        return {**container(name, **fields), "resources": resources}

    kinds = [pick({"init": 3, "sidecar": 2}) for _ in range(pick({0: 13, 1: 5, 2: 2}))]
    first = [
        one(f"init{index}", run="true") if kind == "init" else one(f"sidecar{index}", restartPolicy="Always")
        for index, kind in enumerate(kinds)
    ]
    made = pod(name, *(one(f"app{index}") for index in range(pick({1: 12, 2: 6, 3: 2}))), initContainers=first)
    # Most wait for a volume, which is quick. A few run, since that frees their init containers' memory.
    if random.random() < (0.8 if "init" in kinds else 0.97):
        made["spec"]["volumes"] = [{"name": "never", "configMap": {"name": "missing"}}]
        for each in (*first, *made["spec"]["containers"]):
            each["volumeMounts"] = [{"name": "never", "mountPath": "/never"}]
    return made

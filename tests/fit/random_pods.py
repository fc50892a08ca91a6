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
    return _waiting(made) if random.random() < (0.8 if "init" in kinds else 0.97) else made


def cpu_pod(random, name):
    """Its CPUs decide where it goes. Now and then its memory needs two of four nodes, so `restricted` can agree."""
    sizes = [(random.choice([1, 2, 2, 3, 3, 4]), random.choice(["64Mi"] * 4 + ["1600Mi"])) for _ in range(2)]
    return _pod_of(name, [{"cpu": str(cpus), "memory": memory} for cpus, memory in sizes[: random.choice([1, 1, 2])]])


def wide_pod(random, name):
    """Its memory may spill onto nodes without CPUs. It has no hugepages, whose hints take kubelet minutes to merge."""

    def limits():
        gpus = random.choice([{}, *({"example.com/gpu": count} for count in "1123")])
        memory = random.choice(["64Mi", "200Mi", "1Gi", "1500Mi", "2100Mi"])
        return {"cpu": random.choice(["100m", "100m", "1", "2", "4"]), "memory": memory, **gpus}

    return _pod_of(name, [limits() for _ in range(random.choice([1, 1, 2]))])


def pod_level_pod(random, name):
    """The pod's budget is what its containers ask for, or more."""
    one, two = {"cpu": "1", "memory": "64Mi"}, {"cpu": "2", "memory": "64Mi"}
    choices = [{}, {}, one, one, two, {**one, "example.com/gpu": "1"}]
    containers = [random.choice(choices) for _ in range(random.choice([1, 2, 2]))]
    cpus = max(1, sum(int(each.get("cpu", 0)) for each in containers)) + random.choice([0, 0, 1, 1, 0.5, 3])
    budget = {"cpu": str(cpus), "memory": random.choice(["256Mi", "512Mi", "1Gi"])}
    return _pod_of(
        name, containers, resources={"limits": budget, **({"requests": budget} if random.random() < 0.85 else {})}
    )


def replica(random, name):
    """A few copies fit on the empty node."""
    is_guaranteed = random.random() < 0.85

    def one(name, gpus=(0, 0, 1, 1, 2), **fields):
        limits = {"cpu": random.choice(["100m", "700m", "1", "1", "2", "2", "3"])}
        limits["memory"] = random.choice(["64Mi", "64Mi", "64Mi", "600Mi", "1Gi", "1700Mi"])
        limits |= {"hugepages-2Mi": "64Mi"} if random.random() < 0.1 else {}
        limits |= {"example.com/gpu": str(count)} if (count := random.choice(gpus)) else {}
        limits |= {"example.com/fpga": "1"} if random.random() < 0.04 else {}
        requests = {} if is_guaranteed else {"cpu": limits["cpu"], "memory": "32Mi"}
        return {**container(name, **fields), "resources": {"limits": limits, "requests": requests}}

    first = random.choice(
        [[]] * 6 + [[one("init", (0, 0, 1), run="true")], [one("side", (0,), restartPolicy="Always")]]
    )
    others = [one("app1", (0, 0, 0, 1))] if random.random() < 0.2 else []
    made = pod(name, one("app0"), *others, initContainers=first)
    return made if first and random.random() < 0.3 else _waiting(made)


def hungry_init(random, name):
    """Its init container has more memory than it passes on, and frees the rest if it runs."""

    def one(name, memory, **fields):
        return {**container(name, **fields), "resources": {"limits": {"cpu": "100m", "memory": memory}}}

    made = pod(name, one("app0", "64Mi"), initContainers=[one("init", random.choice(["900Mi", "1500Mi"]), run="true")])
    return made if random.random() < 0.5 else _waiting(made)


def resident(random, name):
    """It tolerates every taint, so that it stays."""
    limits = {"cpu": random.choice(["100m", "600m", "1", "1", "1", "2"])}
    limits["memory"] = random.choice(["64Mi", "64Mi", "64Mi", "500Mi", "1200Mi", "3Gi"])
    limits |= {"example.com/gpu": "1"} if random.random() < 0.45 else {}
    made = _pod_of(name, [limits], tolerations=[{"operator": "Exists"}])
    if random.random() < 0.2:
        made["spec"]["containers"][0]["resources"]["requests"] = {"memory": "32Mi"}
    return made


NO_MARKS = {"metadata": {"labels": {"pool": None}}, "spec": {"taints": None, "unschedulable": None}}


def node_marks(random):
    """A patch for the Node."""
    taints = [{"key": "team", "value": "ml", "effect": random.choice(["NoSchedule"] * 2 + ["PreferNoSchedule"])}]
    spec = {"taints": random.choice([None, taints]), "unschedulable": random.random() < 0.2 or None}
    return {"metadata": {"labels": {"pool": random.choice(["1", "2", "2", None])}}, "spec": spec}


def placement(random):
    """The fields by which a pod chooses its nodes."""
    tolerations = [{"operator": "Exists"}, {"key": "team", "value": "ml"}, {"key": "team", "value": "web"}]
    tolerations += [{"key": "team", "operator": "Exists", "effect": "NoExecute"}]
    operator, values = random.choice([("In", ["1", "2"]), ("NotIn", ["1"]), ("Exists", None), ("Gt", ["1"])])
    terms = [{"matchExpressions": [{"key": "pool", "operator": operator, "values": values}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    choice = random.choice([{}, {"nodeSelector": {"pool": "2"}}, {"affinity": affinity}])
    return {"tolerations": random.sample(tolerations, random.randint(0, 2)), **choice}


def _pod_of(name, limits, **spec):
    containers = [{**container(f"app{index}"), "resources": {"limits": each}} for index, each in enumerate(limits)]
    return _waiting(pod(name, *containers, initContainers=[], **spec))


def _waiting(made):
    spec = made["spec"]
    spec["volumes"] = [{"name": "never", "configMap": {"name": "missing"}}]
    for each in spec["initContainers"] + spec["containers"]:
        each["volumeMounts"] = [{"name": "never", "mountPath": "/never"}]
    return made

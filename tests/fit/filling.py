"""Compares the plugin's counts and remedies with the lab's scheduler and kubelet.

It asks the installed agent, fills the node through the scheduler, removes the pods that the remedy names, and fills the
node again. Each case is also saved, for test_lab_cases.py to replay.
"""

import json
from itertools import count
from random import Random

from tests.e2e.cluster import until
from tests.fit import random_pods
from tests.fit.compare import compare_room
from tests.fit.rounds import REPLICAS
from tests.support.plugin import PLUGIN

_AGENTS_FIELDS = ("containers", "initContainers", "resources", "overhead", "nodeName")


class Filler:
    def __init__(self, recorder, setup):
        self._recorder, self._cluster, self._setup = recorder, recorder.cluster, setup
        self._numbers, self._residents = count(), []

    def play(self, name):
        """Yields cases until the round has its number of remedies."""
        random, remedies = Random(name), 0
        until(lambda: self._node()["status"]["allocatable"].get("example.com/gpu") == "4")
        while remedies < self._setup.remedies:
            self._change_residents(random)
            pod = getattr(random_pods, self._setup.maker)(random, "replica")
            pod["spec"]["nodeName"] = None
            if self._setup.has_filters:
                pod["spec"] |= random_pods.placement(random)
                self._cluster.kubectl("patch", "node", "localhost", "-p", json.dumps(random_pods.node_marks(random)))
            case = self._compare(pod)
            remedies += bool(case["removed"])
            yield case
        self._cluster.kubectl("patch", "node", "localhost", "-p", json.dumps(random_pods.NO_MARKS))

    def _compare(self, pod):
        answer = self._ask(pod, "--make-room")
        removed = [f"{each['namespace']}/{each['name']}" for move in answer["moves"] for each in move["pods"]]
        case = {**self._recorder.frame(), **self._objects(), "spec": pod["spec"], "removed": removed, "filled": []}
        answers = [answer, self._ask(pod, *(f"--without={name}" for name in removed))] if removed else [answer]
        case["filled"].append(self._fill(pod, answer["replicas"]["most"]))
        if removed:
            self._remove([name.removeprefix("default/") for name in removed])
            case["filled"].append(self._fill(pod, answers[1]["replicas"]["most"]))
        rooms = [(each["replicas"]["least"], each["replicas"]["most"]) for each in answers]
        case["said"] = {"rooms": rooms, "gain": sum(move["gain"] for move in answer["moves"])}
        case["kinds"] = compare_room(case, **case["said"])
        return case

    def _ask(self, pod, *options):
        arguments = "fit", "-f", "-", f"--replicas={REPLICAS}", "-o", "json", *options
        [answer] = json.loads(self._cluster.run(*PLUGIN, *arguments, text=json.dumps(pod), check=False))["pods"]
        return answer

    def _fill(self, pod, most):
        """Creates one copy more than should fit, all at once as a Deployment does. Returns how many were admitted."""
        names = [f"replica-{next(self._numbers)}" for _ in range(min(most + 1, REPLICAS))]
        self._cluster.create(*({**pod, "metadata": {"name": name}} for name in names))
        admitted = sum(map(_is_admitted, self._settled(names)))
        self._remove(names)
        return admitted

    def _settled(self, names):
        def pods():
            found = [each for each in self._cluster.get("pods")["items"] if each["metadata"]["name"] in names]
            return all(map(_is_decided, found)) and found

        return until(pods)

    def _change_residents(self, random):
        if self._residents and random.random() < 0.25:
            self._remove([random.choice(self._residents)])
        names = [f"resident-{next(self._numbers)}" for _ in range(max(1, random.randint(3, 5) - len(self._residents)))]
        self._cluster.create(*(random_pods.resident(random, name) for name in names))
        pods = self._settled(names)
        self._residents += [each["metadata"]["name"] for each in pods if _is_admitted(each)]
        self._remove([name for name in names if name not in self._residents])

    def _remove(self, names):
        if names:
            self._cluster.kubectl("delete", "pods", *names, "--force", "--grace-period=0", "--wait=false")
        self._residents = [name for name in self._residents if name not in names]
        until(lambda: self._recorder.listed() == sorted(self._residents))

    def _node(self):
        return self._cluster.get("node", "localhost")

    def _objects(self):
        """What the plugin reads on the API server, without the fields that it passes over."""
        node, pods = self._node(), []
        for pod in self._cluster.get("pods", "-A")["items"]:
            metadata = {key: pod["metadata"].get(key) for key in ("namespace", "name", "ownerReferences")}
            pods.append({"metadata": metadata, "spec": {key: pod["spec"].get(key) for key in _AGENTS_FIELDS}})
        metadata, status = {key: node["metadata"][key] for key in ("name", "labels")}, node["status"]["allocatable"]
        return {"node": {"metadata": metadata, "spec": node["spec"], "status": {"allocatable": status}}, "bound": pods}


def _is_admitted(pod):
    return "startTime" in pod["status"] and pod["status"]["phase"] != "Failed"


def _is_decided(pod):
    """Kubelet has admitted or rejected the pod, or the scheduler has found no node for it."""
    reasons = [each.get("reason") for each in pod["status"].get("conditions", ())]
    return "startTime" in pod["status"] or (not pod["spec"].get("nodeName") and "Unschedulable" in reasons)

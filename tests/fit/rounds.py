"""The kubelets that `fit` is compared with, and the cases recorded on each."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).parent / "cases"


class Round(NamedTuple):
    policy: str
    scope: str
    pods: int
    machine: str = "default"
    topology_options: tuple[str, ...] = ()
    cpu_options: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    # These go offline before kubelet starts, which leaves cores of two sizes.
    offline_cpus: tuple[int, ...] = ()
    # This names a function of random_pods.py.
    maker: str = "random_pod"
    # A round with remedies fills the node, in place of creating single pods.
    remedies: int = 0
    max_pods: int = 110
    # The node gets random taints, labels and cordons, and the pods get tolerations and selectors.
    has_filters: bool = False


CLOSEST = ("prefer-closest-numa-nodes",)
ALIGNING = {
    f"{policy}-{scope}": Round(policy, scope, 45)
    for policy in ("single-numa-node", "restricted", "best-effort")
    for scope in ("container", "pod")
}
ALPHA, POD_MANAGERS = ("CPUManagerPolicyAlphaOptions",), ("PodLevelResourceManagers",)


def _cpu_round(policy, *options, machine="four-nodes", **fields):
    return Round(policy, "container", 12, machine, cpu_options=options, gates=ALPHA, maker="cpu_pod", **fields)


def _room_round(policy, scope, maker="replica", **fields):
    return Round(policy, scope, 0, maker=maker, **fields)


ROUNDS = {
    **ALIGNING,
    "none": Round("none", "container", 30),
    "full-pcpus-only": Round("best-effort", "container", 30, cpu_options=("full-pcpus-only",)),
    "four-nodes-best-effort": Round("best-effort", "container", 35, "four-nodes"),
    "four-nodes-closest-best-effort": Round("best-effort", "pod", 35, "four-nodes", CLOSEST),
    "four-nodes-closest-restricted": Round("restricted", "container", 35, "four-nodes", CLOSEST),
    "across-numa": _cpu_round("none", "distribute-cpus-across-numa"),
    "align-by-socket": _cpu_round("restricted", "align-by-socket"),
    "pod-level": Round("single-numa-node", "pod", 8, "four-nodes", maker="pod_level_pod"),
    "uncore-cache": _cpu_round("none", "prefer-align-cpus-by-uncorecache"),
    "across-cores": _cpu_round("none", "distribute-cpus-across-cores"),
    # These need LAB_KUBELET to name a kubelet of 1.36 or later.
    "pod-managers-pod": Round("restricted", "pod", 16, "nine-nodes", gates=POD_MANAGERS, maker="pod_level_pod"),
    "nine-nodes-best-effort": Round("best-effort", "container", 14, "nine-nodes", maker="wide_pod"),
    "pod-managers-container": Round(
        "single-numa-node", "container", 12, "nine-nodes", gates=POD_MANAGERS, maker="pod_level_pod"
    ),
    "uneven-full-pcpus": _cpu_round("best-effort", "full-pcpus-only", machine="nine-nodes", offline_cpus=(5,)),
}
# Each question asks for this many.
REPLICAS = 8
ROOM_ROUNDS = {
    "room-single-numa-node-container": _room_round("single-numa-node", "container", remedies=14),
    "room-single-numa-node-pod": _room_round("single-numa-node", "pod", remedies=8),
    "room-restricted": _room_round("restricted", "container", remedies=8),
    "room-full-pcpus-only": _room_round("restricted", "pod", cpu_options=("full-pcpus-only",), remedies=6),
    "room-best-effort": _room_round("best-effort", "container", remedies=8),
    "room-none-six-pods": _room_round("none", "container", remedies=8, max_pods=6),
    "room-taints-and-labels": _room_round("single-numa-node", "container", remedies=6, has_filters=True),
    "room-init-memory": _room_round("single-numa-node", "container", remedies=3, maker="hungry_init"),
    "room-four-nodes": _room_round("restricted", "container", machine="four-nodes", remedies=8),
}


def load(name):
    with gzip.open(CASES / f"{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


def save(name, cases):
    CASES.mkdir(exist_ok=True)
    text = "".join(json.dumps(case) + "\n" for case in cases)
    (CASES / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

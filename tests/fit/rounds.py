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


CLOSEST = ("prefer-closest-numa-nodes",)
ALIGNING = {
    f"{policy}-{scope}": Round(policy, scope, 45)
    for policy in ("single-numa-node", "restricted", "best-effort")
    for scope in ("container", "pod")
}
ROUNDS = {
    **ALIGNING,
    "none": Round("none", "container", 30),
    "full-pcpus-only": Round("best-effort", "container", 30, cpu_options=("full-pcpus-only",)),
    "four-nodes-best-effort": Round("best-effort", "container", 35, "four-nodes"),
    "four-nodes-closest-best-effort": Round("best-effort", "pod", 35, "four-nodes", CLOSEST),
    "four-nodes-closest-restricted": Round("restricted", "container", 35, "four-nodes", CLOSEST),
}


def load(name):
    with gzip.open(CASES / f"{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


def save(name, cases):
    CASES.mkdir(exist_ok=True)
    text = "".join(json.dumps(case) + "\n" for case in cases)
    (CASES / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

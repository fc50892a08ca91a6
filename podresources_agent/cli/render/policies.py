"""Says where kubelet's policies came from, for `topology` and `doctor`."""

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.policies import Basis

LABELS = {
    "cpu_manager_policy": "cpu",
    "cpu_manager_options": "cpu options",
    "memory_manager_policy": "memory",
    "topology_manager_policy": "topology",
    "topology_manager_scope": "scope",
    "topology_manager_options": "topology options",
    "reserved_cpu_ids": "reserved CPUs",
}
_HEADLINE = ("cpu_manager_policy", "memory_manager_policy", "topology_manager_policy", "topology_manager_scope")
_PHRASES = {
    Basis.AGENT_SETTING: "from the agent's settings",
    Basis.CONFIGZ: "from kubelet's /configz",
    Basis.OBSERVED: "as observed",
    Basis.FLAG: "from a flag in {}",
    Basis.FILE: "from {}",
    Basis.DEFAULT: "by default",
    Basis.UNKNOWN: "unknown: {}",
}
_BY_NUMBER = {pb.PolicyOrigin.Basis.Value(basis.name): phrase for basis, phrase in _PHRASES.items()}


def origin(basis: Basis, detail: str) -> str:
    return _PHRASES[basis].format(detail)


def headline_origins(layout: pb.GetTopologyResponse) -> str:
    """Return text such as "cpu, memory as observed; topology, scope from /etc/kubelet.yaml"."""
    groups: dict[str, list[str]] = {}
    for name in _HEADLINE:
        found = layout.policy_origins.get(name, pb.PolicyOrigin())
        phrase = _BY_NUMBER.get(found.basis, "from a source that this version does not know")
        groups.setdefault(phrase.format(found.detail), []).append(LABELS[name])
    return "; ".join(f"{', '.join(labels)} {phrase}" for phrase, labels in groups.items())

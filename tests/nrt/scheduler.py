"""A model of the topology-aware scheduler's cache with its default arguments. Pods and objects are JSON."""

from itertools import accumulate

from xxhash import xxh64_intdigest

from podresources_agent.model.pods import PodName
from podresources_agent.nrt.fingerprint import fingerprint
from tests.support.resource_topology import FINGERPRINT, attributes

METADATA, VECTOR = (f"topology.node.k8s.io/numaplacement-{each}" for each in ("metadata", "vector"))
DIGITS = "!#$%'()*+,-./0123456789:;=?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[]^_`abcdefghijklmnopqrstuvwxyz{|}~"


def accepts(document, pods):
    """Whether a resync takes this object, both in the releases up to v0.34 and on the master branch."""
    found, pods = attributes(document), _relevant(pods)
    rules = [pods]
    if found[f"{FINGERPRINT}Method"] == "with-exclusive-resources":
        listed = _zone_resources(document)
        released = [pod for pod in pods if any(_is_exclusive(pod, each) for each in _containers(pod))]
        rules = [released, [pod for pod in pods if _pinned(pod, listed)]]
    return all(found[FINGERPRINT] == fingerprint(map(_name, counted)) for counted in rules)


def decode_placement(document, pods):
    """The zone's name for each "pod/container", or None for a number that no zone has. None if it cannot be decoded."""
    if not (text := attributes(document).get(METADATA)):
        return None
    version, *pairs = text.split("::")
    fields = dict(pair.split("=") for pair in pairs)
    listed = _zone_resources(document)
    names = [(*_name(pod), name) for pod in _relevant(pods) for name in _pinned(pod, listed)]
    if (version, fields["ve"], int(fields["cc"])) != ("npv0v001", "leb89", len(names)):
        return None
    names.sort(key=lambda name: xxh64_intdigest("\0".join(name).encode()))
    vectors = {zone["name"]: attributes(zone)[VECTOR] for zone in document["zones"] if "attributes" in zone}
    implied = f"node-{fields['bn']}"
    assert implied not in vectors
    assert int(fields["bn"]) < int(fields["nn"])
    zones = [implied if any(zone["name"] == implied for zone in document["zones"]) else None] * len(names)
    for zone, vector in vectors.items():
        for position in accumulate(map(DIGITS.index, vector)):  # One digit is enough for up to 64 containers.
            zones[position] = zone
    return {f"{pod}/{container}": zone for (_, pod, container), zone in zip(names, zones, strict=True)}


def _relevant(pods):
    return [pod for pod in pods if pod["status"]["phase"] != "Pending"]


def _name(pod):
    return PodName(pod["metadata"]["namespace"], pod["metadata"]["name"])


def _zone_resources(document):
    return {each["name"] for zone in document["zones"] for each in zone.get("resources", ())}


def _containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def _pinned(pod, listed):
    lasting = (each for each in _containers(pod) if each in pod["spec"]["containers"] or each.get("restartPolicy"))
    return [each["name"] for each in lasting if _is_exclusive(pod, each, listed)]


def _is_exclusive(pod, container, listed=None):
    """Every container of a Guaranteed pod in these tests requests memory."""
    extended = [name for name in container["resources"].get("requests", ()) if "/" in name]
    return pod["status"]["qosClass"] == "Guaranteed" or any(listed is None or name in listed for name in extended)

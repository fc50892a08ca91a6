"""Pod manifests for the lab's node."""

SLEEP = "trap 'exit 0' TERM; sleep 999999 & wait"
# Its cgroup outlives a forced deletion.
IGNORE_SIGTERM = "trap '' TERM; sleep 999999 & wait"


def container(name="main", cpu=None, gpu=0, nic=0, run=SLEEP, **fields):
    """With `cpu`, its requests equal its limits."""
    limits = {"cpu": cpu, "memory": "64Mi"} if cpu else {}
    limits |= {f"example.com/{kind}": count for kind, count in (("gpu", gpu), ("nic", nic)) if count}
    command = ["sh", "-c", run]
    return {"name": name, "image": "lab.local/busybox:1", "command": command, "resources": {"limits": limits}, **fields}


def pod(name, *containers, labels=None, **spec):
    """Bound to the node unless `nodeName` is None, so kubelet's admission is the only check."""
    defaults = {"nodeName": "localhost", "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 5}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"containers": list(containers or [container()]), **defaults, **spec},
    }


def deployment(name, *containers, labels, replicas=1):
    template = {"metadata": {"labels": labels}, "spec": pod(name, *containers)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}

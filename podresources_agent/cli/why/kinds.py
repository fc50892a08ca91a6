"""Tells a workload such as deploy/web from NAMESPACE/POD."""

from typing import NamedTuple

import click

_SHORT_NAMES = {
    "CronJob": "cj",
    "DaemonSet": "ds",
    "Deployment": "deploy",
    "Job": "job",
    "Pod": "po",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "StatefulSet": "sts",
}
_KINDS = {name: kind for kind, short in _SHORT_NAMES.items() for name in (short, kind.lower(), f"{kind.lower()}s")}


class Named(NamedTuple):
    kind: str
    name: str
    # The kind was spelled as a namespace could be, as in jobs/train.
    may_be_namespace: bool

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def kind_and_name(argument: str, namespace: str) -> Named | None:
    """Return None unless the argument begins with a kind. `namespace` is the one that was given with -n."""
    prefix, slash, name = argument.partition("/")
    # A namespace has neither capitals nor dots, so Rollout/web and rollout.argoproj.io/web can only name a kind.
    # So can any prefix that differs from the namespace that was given.
    may_be_namespace = prefix == prefix.lower() and "." not in prefix and namespace in ("", prefix)
    spelled = prefix.partition(".")[0]
    if not slash or (may_be_namespace and prefix not in _KINDS):
        return None
    if not (spelled and name) or "/" in name:
        raise click.UsageError(f"expected KIND/NAME, such as deploy/web, got {argument!r}")
    return Named(_KINDS.get(spelled.lower(), spelled), name, may_be_namespace)

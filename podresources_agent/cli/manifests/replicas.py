"""Works out how many pods of one template an object runs at a time."""

import re
from collections.abc import Sequence

from podresources_agent.cli.manifests.workload import at
from podresources_agent.yaml_documents import Value

# These lead from an object to one of its parts.
Keys = Sequence[str | int]

MAX_REPLICAS = 2**31 - 1


def replicas_along(value: Value, keys: Keys) -> int:
    """Controllers nest, as a JobSet's replicated Jobs do, so every count on the way to the template multiplies."""
    total = 1
    for key in keys:
        parallelism = _number(value, "parallelism", 1)
        total *= _number(value, "replicas", 1) * min(parallelism, _number(value, "completions", parallelism))
        if key == "workerTemplate":
            # A LeaderWorkerSet's size counts the leader, which has the workers' template unless it has its own.
            total *= max(0, _number(value, "size", 1) - bool(at(value, "leaderTemplate")))
        value = value[key] if isinstance(value, list) and isinstance(key, int) else at(value, str(key))
    return min(total, MAX_REPLICAS)


def _number(value: Value, key: str, default: int) -> int:
    # Some operators have a list or a map under such a name.
    if not isinstance(text := at(value, key), str):
        return default
    # YAML would read a leading zero as octal.
    if not re.fullmatch(r"0|[1-9][0-9]{0,9}", text):
        raise ValueError(f"{key}: expected a whole number such as 3, got {text[:64]!r}")
    return int(text)

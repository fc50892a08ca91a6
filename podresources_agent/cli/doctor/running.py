"""This asks the running daemon, whose settings, mounts and permissions may differ from doctor's."""

from collections.abc import Iterator
from contextlib import suppress

from podresources_agent import __version__
from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.doctor.fixes import fix_for
from podresources_agent.cli.render import words
from podresources_agent.cli.render.doctor import Diagnosis, Level
from podresources_agent.client import (
    AgentError,
    Client,
    UnimplementedError,
)
from podresources_agent.model.causes import CauseType
from podresources_agent.settings.schema import Settings

# A healthy node may lack these sources. Their readers import only on Linux, so this list repeats what they
# declare, and a test keeps the two equal.
OPTIONAL_SOURCES = {
    *("kubelet_internal_checkpoint", "allocated_pods_state", "memory_manager_state", "dra_manager_state"),
    *("dra_health_state", "resctrl", "resctrl-tasks", "kubelet-config", "pods-api", "kubelet-pods"),
}
_TIMEOUT_SECONDS = 5
_CAUSE_TYPES = {pb.Problem.CauseType.Value(each.name): each for each in CauseType}
_NO_CLIENTS = "the other commands, and exporters pointed at this socket, get no answer"
_SAME_SETTINGS = "give doctor the daemon's flags, or keep the settings in the environment or in --config"


def ask_daemon(settings: Settings, found: list[Diagnosis], optional: set[str]) -> Iterator[Diagnosis]:
    """`found` has what doctor saw itself, which is not repeated."""
    client = Client(settings.socket, timeout=_TIMEOUT_SECONDS)
    try:
        status = client.status()
    except UnimplementedError as error:
        yield Diagnosis(
            Level.FAIL, "daemon", str(error), _NO_CLIENTS, "set --socket to the agent's socket, not to kubelet's"
        )
        return
    except AgentError as error:
        fix = "start 'podresources-agent serve', or set --socket to where it serves"
        yield Diagnosis(Level.WARN, "daemon", str(error), _NO_CLIENTS, fix)
        return

    level, state = _state(status)
    yield Diagnosis(level, "daemon", f"{status.version} on {status.node_name}, at {settings.socket}, {state}")
    known = {(each.source, each.detail) for each in found}
    for problem in status.problems:
        if (problem.source, problem.cause) not in known:
            yield _diagnose(problem, problem.source in optional, settings)
    if status.node_name != settings.node:
        detail = f"the daemon's node name is {status.node_name}, but doctor's is {settings.node}"
        yield Diagnosis(Level.WARN, "settings", detail, fix=_SAME_SETTINGS)
    with suppress(AgentError):
        yield from _examine_pods(client.list(), settings, any(each.source == "pods-api" for each in found))


def examine_agent(client: Client, status: pb.GetStatusResponse) -> Iterator[Diagnosis]:
    """Of another node, only what its agent reports is known. This names no node, so that nodes can be grouped."""
    level, state = _state(status)
    yield Diagnosis(level, "daemon", f"{status.version} {state}")
    if status.version != __version__:
        detail = f"the agent's release is {status.version}, but this command's is {__version__}"
        yield Diagnosis(
            Level.WARN, "release", detail, "features of the newer release do not work", "upgrade the older one"
        )
    yield from (_diagnose(problem, problem.source in OPTIONAL_SOURCES, None) for problem in status.problems)
    if status.ready:
        yield from _examine_uids(client.list())


def _state(status: pb.GetStatusResponse) -> tuple[Level, str]:
    if not status.ready:
        return Level.FAIL, "is not ready"
    return (Level.WARN, "is stale") if status.stale else (Level.OK, "is ready")


def _diagnose(problem: pb.Problem, is_optional: bool, settings: Settings | None) -> Diagnosis:
    # An older daemon sends no type, and a newer one may send a type that is unknown here.
    cause_type = _CAUSE_TYPES.get(problem.cause_type)
    if problem.source == "kubelet-pods" or (is_optional and cause_type is None):
        level = Level.WARN
    else:
        level = Level.NOTE if is_optional and cause_type is CauseType.NOT_FOUND else Level.FAIL
    fix = fix_for(problem.source, cause_type or CauseType.OTHER, settings)
    return Diagnosis(level, problem.source, f"the daemon says: {problem.cause}", problem.consequence, fix)


def _examine_pods(listed: pb.ListResponse, settings: Settings, has_pods_api: bool) -> Iterator[Diagnosis]:
    has_metadata = bool(listed.metadata_problem) or any(pod.HasField("resize") for pod in listed.pods)
    if has_metadata and not (settings.pod_metadata or has_pods_api):
        detail = "the daemon has pod-metadata on, or uses kubelet's Pods API, but doctor does not"
        yield Diagnosis(Level.WARN, "settings", detail, fix=_SAME_SETTINGS)
    elif settings.pod_metadata and listed.pods and not has_metadata:
        fix = "start the daemon with --pod-metadata=true and the right --node-name"
        yield Diagnosis(Level.WARN, "labels", "the daemon has no metadata for any pod", "pod labels are empty", fix)
    yield from _examine_uids(listed)


def _examine_uids(listed: pb.ListResponse) -> Iterator[Diagnosis]:
    if nameless := [words.name(pod) for pod in listed.pods if not pod.uid]:
        yield Diagnosis(
            Level.WARN,
            "uids",
            f"the agent cannot determine the UID of {words.abridged(nameless, 100)}",
            "these pods have no UID, labels or drift",
            "fix any failure that doctor shows for cgroups, pod-logs or kubelet's checkpoints, or set "
            "--pod-metadata=true",
        )

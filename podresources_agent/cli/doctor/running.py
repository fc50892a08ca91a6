"""What the running daemon says of itself. It may have other settings, mounts or rights than the doctor."""

from collections.abc import Iterator
from contextlib import suppress

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import words
from podresources_agent.cli.doctor.finding import Finding, Level
from podresources_agent.cli.doctor.remedies import remedy
from podresources_agent.client import AgentError, Client, UnimplementedError
from podresources_agent.settings.schema import Settings

_TIMEOUT_SECONDS = 5
_NO_CLIENTS = "the other commands, and exporters pointed at this socket, get no answer"
_SAME_SETTINGS = "give doctor the daemon's flags, or keep the settings in the environment or in --config"


def ask_daemon(settings: Settings, found: list[Finding], optional: set[str]) -> Iterator[Finding]:
    """`found` is what the doctor saw for itself, which is not said twice."""
    client = Client(settings.socket, timeout=_TIMEOUT_SECONDS)
    try:
        status = client.status()
    except UnimplementedError as error:
        yield Finding(Level.FAIL, "daemon", str(error), _NO_CLIENTS, "set --socket to the agent's, not to kubelet's")
        return
    except AgentError as error:
        fix = "start 'podresources-agent serve', or set --socket to where it serves"
        yield Finding(Level.WARN, "daemon", str(error), _NO_CLIENTS, fix)
        return

    state = "is not ready" if not status.ready else "is stale" if status.stale else "is ready"
    level = Level.FAIL if not status.ready else Level.WARN if status.stale else Level.OK
    yield Finding(level, "daemon", f"{status.version} on {status.node_name}, at {settings.socket}, {state}")
    known = {(finding.source, finding.detail) for finding in found}
    for problem in status.problems:
        if (problem.source, problem.cause) not in known:
            is_absent = problem.source in optional and problem.cause.endswith("no such file or directory")
            level = Level.NOTE if is_absent else Level.WARN if problem.source == "kubelet-pods" else Level.FAIL
            fix = remedy(problem.source, problem.cause, settings)
            yield Finding(level, problem.source, f"the daemon says: {problem.cause}", problem.consequence, fix)
    if status.node_name != settings.node:
        detail = f"the daemon takes this node for {status.node_name}, and doctor for {settings.node}"
        yield Finding(Level.WARN, "settings", detail, fix=_SAME_SETTINGS)
    with suppress(AgentError):
        yield from _pod_findings(client.list(), settings)


def _pod_findings(listed: pb.ListResponse, settings: Settings) -> Iterator[Finding]:
    has_metadata = bool(listed.metadata_problem) or any(pod.HasField("resize") for pod in listed.pods)
    if has_metadata and not settings.pod_metadata:
        yield Finding(Level.WARN, "settings", "the daemon has pod-metadata on, and doctor has not", fix=_SAME_SETTINGS)
    elif settings.pod_metadata and listed.pods and not has_metadata:
        fix = "start the daemon with --pod-metadata=true and the right --node-name"
        yield Finding(Level.WARN, "labels", "the daemon has metadata for no pod", "pod labels are empty", fix)
    if nameless := [words.name(pod) for pod in listed.pods if not pod.uid]:
        yield Finding(
            Level.WARN,
            "uids",
            f"nothing on the node proves the UID of {words.abridged(nameless, 100)}",
            "these pods have no UID, labels or drift",
            "mend cgroups, pod-logs and the checkpoints, or set --pod-metadata=true",
        )

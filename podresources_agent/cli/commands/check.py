"""podresources-agent check"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import groupby

import click

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli import terminal
from podresources_agent.cli.commands.completion import pod_names
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.lookup import WantedPod, namespace_options, wanted_pod
from podresources_agent.cli.render import interference, pcie
from podresources_agent.cli.render.check import (
    NodeCheck,
    check_lingering,
    check_node,
    check_pod,
    check_report,
)
from podresources_agent.cli.render.dra import unexplained_sharing
from podresources_agent.cli.render.remarks import ByPod, Found, found_for
from podresources_agent.cli.render.words import name
from podresources_agent.cli.targets.answers import NO_ANSWER, Answer, Document
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import AgentError, Client, UnavailableError
from podresources_agent.model.interference import LONGEST_MEASUREMENT, SHORTEST_MEASUREMENT
from podresources_agent.settings import values

_EXIT_CODES = {"fine": 0, "faulty": 1, "unknown": NO_ANSWER}
_CGROUP_SOURCES = {"cgroups", "container-logs"}


def _measurement(text: str) -> float:
    if (seconds := values.duration(text)) and not SHORTEST_MEASUREMENT <= seconds <= LONGEST_MEASUREMENT:
        raise ValueError(f"expected 0, or a duration from {SHORTEST_MEASUREMENT}s to {LONGEST_MEASUREMENT}s")
    return seconds


@client_command("wide", short_help="Find out why a pinned pod is slow.")
@click.argument("pod", type=utf8, required=False, metavar="[NAMESPACE/POD]", shell_complete=pod_names)
@namespace_options
@click.option(
    "--measure",
    type=_measurement,
    default="1s",
    metavar="DURATION",
    help="Measure the exclusive CPUs for this long, up to 5m. 0 skips the measurement. Default: 1s.",
)
def check(target: Target, pod: str | None, namespace: str, measure: float) -> None:
    """Check where pods are placed, and measure what happens on their exclusive CPUs.

    \b
    A pod is faulty if:
      - its CPUs, devices and memory are not aligned on NUMA nodes
      - its cgroup differs from what kubelet assigned (drift)
      - it has an unhealthy device, or a device with a narrow PCIe link
      - another pod has one of its exclusive CPUs or devices too
      - its processes still run although kubelet has released it
      - it loses CPU time to other tasks, the hypervisor, interrupts,
        an SMT sibling, a CPU limit or its own threads
      - its memory is on another NUMA node than its CPUs

    Name a pod, or use -o wide, to see all the measured figures. Anything that could not be measured is listed under
    "Not checked", and does not change the exit code.

    \b
    Exit codes:
      0  No fault was found.
      1  A pod is faulty.
      2  The arguments are invalid.
      3  The result is unknown, or the named pod was not found.
      4  No fault was found, but some nodes did not answer or are stale.

    \b
    Examples:
      podresources-agent check
      podresources-agent check ml/train-0 --measure 10s
      kubectl podresources check -A
      kubectl podresources check train-0 -n ml -o json
    """
    wanted = WantedPod(target.namespace(namespace), "") if pod is None else wanted_pod(target, pod, namespace)
    answers = target.ask(partial(_fetch, target, wanted, measure))
    results = {result for each in answers.values.values() for result in each.results}
    is_missing = bool(wanted.name and not results)
    result = _result(results, is_whole=not (answers.stale or answers.failures or is_missing))
    if target.wants_document:
        answers.show_document(result=result)
    elif not is_missing:
        remark = "partial" if answers.is_partial else "stale" if answers.stale else ""
        terminal.show(check_report(answers.values, terminal.text_width(), remark))
    if is_missing:
        terminal.note(f"No agent that answered has a pod {wanted}.")
    if pod is None:
        target.say_if_narrowed(namespace)
    answers.exit(_EXIT_CODES[result], is_certain=result == "faulty")


def _fetch(target: Target, wanted: WantedPod, seconds: float, client: Client) -> Answer[NodeCheck]:
    sees_cgroups = _CGROUP_SOURCES.isdisjoint(problem.source for problem in client.status().problems)
    try:
        listed = client.list(namespace=wanted.namespace, consistent=True)  # This includes pods that were just admitted.
    except UnavailableError:
        listed = client.list(namespace=wanted.namespace)
    lingering = [each for each in check_lingering(listed.lingering) if wanted.name in ("", each.name, each.uid)]
    is_gone = lingering and not any(wanted.name in (each.name, each.uid) for each in listed.pods)
    pods = listed.pods if not wanted.name else () if is_gone else wanted.among(listed, target)
    sharing = unexplained_sharing(listed)
    show_all = bool(wanted.name or target.is_wide)
    placed: ByPod[pb.PodPcie] = {}
    if any(map(pcie.has_devices, pods)):
        placed = _by_pod(lambda: client.pcie(namespace=wanted.namespace, name=wanted.name).pods)
    # The measurement comes after the other questions, since it can outlast a node's deadline.
    measured: ByPod[pb.Interference] = "--measure is 0"
    if seconds and any(map(interference.may_be_pinned, pods)):
        measure = partial(client.measure_interference, namespace=wanted.namespace, name=wanted.name, seconds=seconds)
        measured = _by_pod(lambda: measure().containers)
    changed = set() if isinstance(measured, str) else _changed_since(pods, wanted.namespace, client)
    reports = [
        check_pod(each, sharing.get(name(each), ()), sees_cgroups=sees_cgroups, every_id=target.wants_document)
        .with_remarks(interference.of_pod(each, measured, with_figures=show_all, has_changed=name(each) in changed))
        .with_remarks(pcie.of_pod(each, placed))
        for each in pods
    ]
    reports += lingering
    checked = check_node(reports, stale=listed.stale, show_all=show_all)
    if not target.wants_document:
        return Answer(checked, stale=listed.stale)
    details: list[Document] = [
        vars(report) | {"result": report.result, "interference": [], "pcie": None} for report in reports
    ]
    for detail, pod in zip(details, pods, strict=False):
        detail["interference"] = list(map(terminal.as_document, found_for(pod, measured)))
        detail["pcie"] = next(map(terminal.as_document, found_for(pod, placed)), None)
    document = {"result": _result(checked.results, is_whole=not listed.stale), "stale": listed.stale, "pods": details}
    return Answer(checked._replace(shown=[]), document, listed.stale)


def _changed_since(pods: Iterable[pb.Pod], namespace: str, client: Client) -> set[str]:
    """Name the pods that may have lost a driver's cpuset since they were listed.

    The measurement has no result for such a pod, just as for one in a driver's shared pool.
    """
    before = {name(each): cpusets for each in pods if (cpusets := interference.driver_cpusets(each))}
    now = {}
    if before:
        with suppress(AgentError):
            now = {name(each): interference.driver_cpusets(each) for each in client.list(namespace=namespace).pods}
    return {pod for pod, cpusets in before.items() if now.get(pod) != cpusets}


def _by_pod(call: Callable[[], Iterable[Found]]) -> ByPod[Found]:
    """An older or busy agent can still answer the rest."""
    try:
        return {pod: list(found) for pod, found in groupby(call(), name)}
    except AgentError as error:
        return str(error)


def _result(results: Collection[str], *, is_whole: bool) -> str:
    return "faulty" if "faulty" in results else "unknown" if "unknown" in results or not is_whole else "fine"

"""podresources-agent check"""

from collections.abc import Collection
from functools import partial

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.completion import pod_names
from podresources_agent.cli.commands.connection import client_command, utf8
from podresources_agent.cli.commands.lookup import WantedPod, namespace_options, wanted_pod
from podresources_agent.cli.render.check import NodeCheck, check_lingering, check_node, check_pod, check_report
from podresources_agent.cli.render.dra import unexplained_sharing
from podresources_agent.cli.render.words import name
from podresources_agent.cli.targets.answers import NO_ANSWER, Answer
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import Client, UnavailableError

_EXIT_CODES = {"fine": 0, "faulty": 1, "unknown": NO_ANSWER}
_CGROUP_SOURCES = {"cgroups", "container-logs"}


@client_command("wide", short_help="Check NUMA alignment, cpuset drift and held devices.")
@click.argument("pod", type=utf8, required=False, metavar="[NAMESPACE/POD]", shell_complete=pod_names)
@namespace_options
def check(target: Target, pod: str | None, namespace: str) -> None:
    """Check that pods are aligned on NUMA nodes, and that their cgroups enforce what kubelet assigned.

    The exit code is 0 if all pods are fine, 2 for a usage error, and 3 if the result is unknown. It is 1 if a pod is
    misaligned, has drifted, holds an unhealthy device, has a CPU or device that another pod has too, or still runs
    although kubelet has released it.

    \b
    Examples:
      podresources-agent check
      podresources-agent check ml/train-0 -o json
      kubectl podresources check -A
      kubectl podresources check train-0 -n ml -o json
    """
    wanted = WantedPod(target.namespace(namespace), "") if pod is None else wanted_pod(target, pod, namespace)
    answers = target.ask(partial(_fetch, target, wanted))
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


def _fetch(target: Target, wanted: WantedPod, client: Client) -> Answer[NodeCheck]:
    sees_cgroups = _CGROUP_SOURCES.isdisjoint(problem.source for problem in client.status().problems)
    try:
        listed = client.list(namespace=wanted.namespace, consistent=True)  # This includes pods that were just admitted.
    except UnavailableError:
        listed = client.list(namespace=wanted.namespace)
    lingering = [each for each in check_lingering(listed.lingering) if wanted.name in ("", each.name, each.uid)]
    is_gone = lingering and not any(wanted.name in (each.name, each.uid) for each in listed.pods)
    pods = listed.pods if not wanted.name else () if is_gone else wanted.among(listed, target)
    sharing = unexplained_sharing(listed)
    reports = [
        check_pod(each, sharing.get(name(each), ()), sees_cgroups=sees_cgroups, every_id=target.wants_document)
        for each in pods
    ]
    reports += lingering
    checked = check_node(reports, stale=listed.stale, show_all=bool(wanted.name or target.is_wide))
    if not target.wants_document:
        return Answer(checked, stale=listed.stale)
    details = [vars(report) | {"result": report.result} for report in reports]
    document = {"result": _result(checked.results, is_whole=not listed.stale), "stale": listed.stale, "pods": details}
    return Answer(checked._replace(shown=[]), document, listed.stale)


def _result(results: Collection[str], *, is_whole: bool) -> str:
    return "faulty" if "faulty" in results else "unknown" if "unknown" in results or not is_whole else "fine"

"""kubectl podresources doctor"""

import sys
from typing import Any, NoReturn

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import (
    CLUSTER_OPTIONS,
    FROM_OPTION,
    output_option,
    take_nodes,
    take_snapshots,
    translated_errors,
)
from podresources_agent.cli.doctor.path import examine_failure
from podresources_agent.cli.doctor.running import examine_agent
from podresources_agent.cli.render import nodes, words
from podresources_agent.cli.render.doctor import Diagnosis, Level, doctor_report, finding_document
from podresources_agent.cli.targets.answers import Answer, Answers, NoAnswerError
from podresources_agent.cli.targets.target import Target
from podresources_agent.client import Client, ClusterError


@click.command(
    params=[output_option("wide"), FROM_OPTION, *CLUSTER_OPTIONS], short_help="Check each agent, and suggest fixes."
)
def doctor(output: str | None, **options: Any) -> None:
    """Check the path to each node's agent, and show what that agent cannot read, with the fix.

    The exit code is 1 if a source fails or an agent is out of reach.

    \b
    Examples:
      kubectl podresources doctor
      kubectl podresources doctor --node gpu-17
      kubectl podresources doctor --from gpu-17.snap
    """
    target = take_snapshots(options, output) or take_nodes(options, output)
    assert target
    examine_nodes(target)


def examine_nodes(target: Target) -> NoReturn:
    if target.end and not (target.node or target.is_many):
        raise NoAnswerError("a state directory does not record the agent's status: take a snapshot for that")
    answers, common = Answers[list[Diagnosis]](target.output, is_many=True), []
    with translated_errors():
        try:
            answers = target.gather(_fetch)
        except ClusterError as error:
            common.append(examine_failure(error))
    found = answers.values | {node: [examine_failure(error)] for node, error in answers.failures.items()}
    if answers.values and not target.end:
        reached = f"the API server forwards to the agents of {len(answers.values)} of {words.count(len(found), 'node')}"
        common.append(Diagnosis(Level.OK, "path", reached))
    groups = {each: list[str]() for each in common} | nodes.alike(found)
    if target.wants_document:
        findings = [finding_document(each) | {"nodes": names} for each, names in groups.items()]
        answers.show_document(partial=answers.is_partial or not answers.values, findings=findings)
    else:
        places = {each: nodes.named(names, wide=target.is_wide) for each, names in groups.items() if names}
        terminal.show(doctor_report(list(groups), terminal.text_width(), places))
    sys.exit(1 if any(each.level is Level.FAIL for each in groups) else 0)


def _fetch(client: Client) -> Answer[list[Diagnosis]]:
    status = client.status()
    diagnoses = list(examine_agent(client, status))
    return Answer(diagnoses, {"findings": list(map(finding_document, diagnoses))}, status.stale)

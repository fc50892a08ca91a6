"""podresources-agent doctor"""

import sys
from typing import Any

import click

from podresources_agent.cli import terminal
from podresources_agent.cli.commands.connection import (
    CLUSTER_OPTIONS,
    FROM_OPTION,
    output_option,
    take_nodes,
    take_snapshots,
)
from podresources_agent.cli.commands.doctor_nodes import examine_nodes
from podresources_agent.cli.commands.serve import serve, settings_from
from podresources_agent.cli.render.doctor import Diagnosis, Level, doctor_report, finding_document
from podresources_agent.logs import discard_logs
from podresources_agent.settings.load import spelt
from podresources_agent.settings.schema import Settings

# Serve has --kubeconfig too.
_OPTIONS = [
    *serve.params,
    *(each for each in CLUSTER_OPTIONS if each.name != "kubeconfig"),
    output_option("wide"),
    FROM_OPTION,
]


@click.command(params=_OPTIONS, short_help="Check each source, and suggest fixes.")
def doctor(config: str | None, output: str | None, **options: Any) -> None:
    """Check each source. If one fails, show the cause, the answers that are lost, and the fix.

    This works without a running daemon. It reads the same options, environment variables and --config file as serve.
    With --node, --all-nodes or --node-selector, it checks the path to those nodes' agents, and shows what they report.
    With --from, it shows what the agents reported when the snapshot was taken. The exit code is 1 if a source fails.

    \b
    Examples:
      kubectl exec podresources-agent-x7k2p -- podresources-agent doctor
      podresources-agent doctor --host-root /host --pod-metadata true
    """
    kubeconfig = options["kubeconfig"]
    if nodes := take_snapshots(options, output) or take_nodes(options, output, ambiguous="--kubeconfig"):
        if unused := next((name for name, text in {**options, "config": config}.items() if text is not None), None):
            raise click.UsageError(f"--{spelt(unused)} is for a check of this node, so it cannot be used with others")
        examine_nodes(nodes)
    settings = settings_from(options | {"kubeconfig": kubeconfig}, config)
    diagnoses = _examine(settings)
    if output in terminal.DOCUMENT_FORMATS:
        terminal.show_document({"node": settings.node, "findings": list(map(finding_document, diagnoses))}, output)
    else:
        terminal.show(doctor_report(diagnoses, terminal.text_width(), {}))
    sys.exit(1 if any(each.level is Level.FAIL for each in diagnoses) else 0)


def _examine(settings: Settings) -> list[Diagnosis]:
    # The list of commands in --help loads this module, and does not need the daemon's readers.
    import asyncio

    from podresources_agent.cli.doctor.dra import examine_dra
    from podresources_agent.cli.doctor.labels import examine_labels, exporter_advice
    from podresources_agent.cli.doctor.running import ask_daemon
    from podresources_agent.cli.doctor.sources import survey

    discard_logs()  # The readers would log the same problems that the report shows.
    node = asyncio.run(survey(settings))
    found = [*node.diagnoses, *examine_labels(settings, node.pods, node.labels)]
    found += examine_dra(settings, has_claims=node.has_claims)
    return [*found, *ask_daemon(settings, found, node.optional), exporter_advice(settings)]

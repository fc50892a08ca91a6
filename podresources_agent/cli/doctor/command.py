"""The command, and its report."""

import logging
import os
from collections.abc import Iterator
from dataclasses import asdict

import click

from podresources_agent.cli import words
from podresources_agent.cli.doctor.finding import Finding, Level
from podresources_agent.cli.output import (
    BOLD,
    DIM,
    GREEN,
    RED,
    YELLOW,
    Line,
    Span,
    output_option,
    paragraph,
    show,
    show_document,
)
from podresources_agent.cli.serve import serve
from podresources_agent.settings.load import SettingsError, load_settings
from podresources_agent.settings.schema import Settings

_BADGES = {
    Level.OK: Span("ok  ", GREEN),
    Level.NOTE: Span("note", DIM),
    Level.WARN: Span("WARN", YELLOW),
    Level.FAIL: Span("FAIL", RED),
}


@click.command(params=list(serve.params), short_help="Try every source, and say what mends those that fail.")
@output_option()
@click.pass_context
def doctor(context: click.Context, /, config: str | None, output: str | None, **options: str | None) -> None:
    """Try every source. For each that fails, say why, which answers are lost, and which mount or setting mends it.

    It needs no daemon, and takes the settings of serve, from flags, the environment and --config. Exits with 1 if a
    source fails.

    \b
    Examples:
      kubectl exec podresources-agent-x7k2p -- podresources-agent doctor
      podresources-agent doctor --host-root /host --pod-metadata true
    """
    try:
        settings = load_settings({name: text for name, text in options.items() if text is not None}, os.environ, config)
    except SettingsError as error:
        raise click.UsageError(str(error)) from None
    findings = _examine(settings)
    if output:
        show_document({"findings": [asdict(each) | {"level": each.level.value} for each in findings]}, output)
    else:
        show(_report(findings))
    context.exit(1 if any(finding.level is Level.FAIL for finding in findings) else 0)


def _examine(settings: Settings) -> list[Finding]:
    # Here, so that --help starts without the daemon's readers.
    import asyncio

    from podresources_agent.cli.doctor.labels import examine_labels, exporter_advice
    from podresources_agent.cli.doctor.running import ask_daemon
    from podresources_agent.cli.doctor.sources import survey

    logging.disable()  # The readers would log what the report says.
    try:
        node = asyncio.run(survey(settings))
        found = [*node.findings, *examine_labels(settings, node.pods)]
        return [*found, *ask_daemon(settings, found, node.optional), exporter_advice(settings)]
    finally:
        logging.disable(logging.NOTSET)


def _report(findings: list[Finding]) -> Iterator[Line]:
    """The worst comes last, where it stays on the screen."""
    good = [finding for finding in findings if finding.level is Level.OK]
    if plain := [finding.source for finding in good if not finding.detail]:
        yield from paragraph([_BADGES[Level.OK], "  "], ", ".join(plain))
    for finding in (finding for finding in good if finding.detail):
        yield from paragraph([_BADGES[Level.OK], "  "], f"{finding.source}: {finding.detail}")
    for level in (Level.NOTE, Level.WARN, Level.FAIL):
        for finding in (finding for finding in findings if finding.level is level):
            yield []
            yield [_BADGES[level], "  ", Span(finding.source, BOLD)]
            for label, text in (("why: ", finding.detail), ("lost:", finding.lost), ("fix: ", finding.fix)):
                yield from paragraph(["      ", Span(label, DIM), " "], text) if text else ()
    levels = [finding.level for finding in findings]
    yield []
    yield [f"{words.count(levels.count(Level.FAIL), 'failure')}, {words.count(levels.count(Level.WARN), 'warning')}"]

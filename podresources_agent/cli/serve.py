"""podresources-agent serve"""

import os

import click

from podresources_agent.cli.loading import loading
from podresources_agent.settings.load import ENV_PREFIX, SPECS, SettingsError, load_settings, spelt

_OPTIONS: list[click.Parameter] = [
    click.Option(
        [f"--{spelt(name)}"],
        metavar=spec.metavar,
        help=spec.help + (f"  [default: {spec.default}]" if spec.default else ""),
    )
    for name, spec in SPECS.items()
]


@click.command(
    params=_OPTIONS,
    epilog=f"Each option is also a key of the YAML file, such as 'poll-interval: 500ms', and an environment variable, "
    f"such as {ENV_PREFIX}POLL_INTERVAL. Options beat variables, which beat the file.",
)
@click.option("--config", metavar="PATH", help="A YAML file of settings.")
def serve(config: str | None, **options: str | None) -> None:
    """Run the daemon. On a standard node it needs no options."""
    try:
        settings = load_settings({name: text for name, text in options.items() if text is not None}, os.environ, config)
    except SettingsError as error:
        raise click.UsageError(str(error)) from None

    # Here, so that the other commands start without the server.
    with loading():
        import asyncio

        from podresources_agent import daemon
        from podresources_agent.logs import configure_logging
        from podresources_agent.server.socket_file import ListenError

    configure_logging(settings.log_level, settings.log_format)
    try:
        asyncio.run(daemon.serve(settings))
    except ListenError as error:
        raise click.ClickException(str(error)) from None

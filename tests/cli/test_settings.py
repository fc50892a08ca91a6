import re

import pytest

from podresources_agent.settings.load import SPECS, SettingsError, load_settings, spelt
from podresources_agent.settings.schema import Settings
from tests.support.agent import run_command


@pytest.fixture
def load(tmp_path):
    def load_file(content, flags=None, **environment):
        path = tmp_path / "agent.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(flags or {}, {f"PODRESOURCES_AGENT_{k}": v for k, v in environment.items()}, str(path))

    return load_file


def test_flags_beat_the_environment_which_beats_the_file(load):
    text = "history-size: 1\npoll-interval: 1s\nrestart_grace: 1m30s"
    settings = load(text, {"history_size": "3"}, HISTORY_SIZE="2", POLL_INTERVAL="500ms")
    assert (settings.history_size, settings.poll_interval, settings.restart_grace) == (3, 0.5, 90)


@pytest.mark.parametrize(
    "content",
    [
        "socket-mode: 0640\nhistory-size: 5\n",
        "socket-mode: '0640'\r\nhistory-size: \"5\"\r\n",
        "\ufeff---\n# comment\nsocket-mode: 0o640  # why\nhistory-size: 5\n---\n",
        '{"socket-mode": 640, "history-size": 5}',
        "socket-mode: 0640\nhistory-size: 5\n".encode("utf-16"),
    ],
)
def test_files_as_people_save_them(load, content):
    assert load(content) == Settings(socket_mode=0o640, history_size=5)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "{}"])
def test_an_empty_file_changes_nothing(load, content):
    assert load(content) == Settings()


def test_lists_and_maps_may_be_written_as_yaml(load):
    text = "pod-metadata: yes\nlabels: [app, a.b/*]\nreserved-cpus: [0, 2-3]\ncpu-manager-policy-options: {x: true}"
    flags = {"pod_metadata": "true", "labels": "app,a.b/*", "reserved_cpus": "0,2-3"}
    assert load(text) == load("", flags, CPU_MANAGER_POLICY_OPTIONS="x=true")
    assert (load(text).labels, load(text).reserved_cpus) == (("app", "a.b/*"), (0, 2, 3))


def test_an_empty_metrics_address_turns_them_off(load):
    assert load("metrics-address:").metrics_address is load("", METRICS_ADDRESS="").metrics_address is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\npol-interval: 1s", "line 2: pol-interval: no such setting; did you mean poll-interval?"),
        ("metrics: {address: x}", "metrics: no such setting"),
        ("poll-interval: soon", "poll-interval: expected a duration such as 500ms, 5s or 1m30s, got 'soon'"),
        ("poll-interval: 0", "at least 1ms"),
        ("poll-interval: -1s", "expected a duration"),
        ("kubelet-timeout:", "expected a duration"),
        ("socket: [a]", "socket: expected a single value"),
        ("labels: [[a]]", "labels: expected plain values"),
        ("labels: app\npods-api: false", "set pods-api or pod-metadata too"),
        ("fingerprint-finished-pods: true", "set pod-metadata too"),
        ("socket-mode: 0999", "expected an octal mode"),
        ("socket-group: no-such-group", "expected the name of an existing group"),
        ("metrics-address: 9480", "expected HOST:PORT"),
        ("probe-address: 9481", "expected HOST:PORT"),
        ("metrics-tls-cert-file: a", "so set metrics-tls-key-file too"),
        ("metrics-tls-key-file: a\nmetrics-tls-cert-file:", "so set metrics-tls-cert-file too"),
        ("metrics-tls-client-ca-file: a", "so set metrics-tls-cert-file and metrics-tls-key-file too"),
        ("history-size: 1.5", "expected a whole number"),
        ("log-level: loud", "expected debug, info, warning or error"),
        ("socket: a\nsocket: b", "socket is given twice at line 2"),
        ("log-level: info\nlog_level: debug", "line 2: log_level: given twice"),
        ("- socket", "expected one document"),
        ("a: 1\n---\nb: 2", "expected one document"),
        ("socket: 'a\n", "not valid YAML"),
        ("labels:\n\t- app", "at line 2: a tab"),
        ("socket:\xa0a\nlog-level: info", "line 1 has a Unicode no-break space"),
        ("[" * 200, "nested too deeply"),
        ("[" * 5000, "nest"),
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
        (f"labels: [&a {'x' * 2000}{', *a' * 6000}]", "YAML aliases expand to too many"),
        (b"socket: \xff", "not text in UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_the_cause(load, content, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        load(content)


def test_the_variables_of_a_service_with_our_name_are_no_settings(load):
    links = {"SERVICE_HOST": "x", "PORT": "tcp://x", "METRICS_PORT_80_TCP_ADDR": "x", "SERVICE_PORT_HTTP": "80"}
    assert load("", **links) == Settings()


@pytest.mark.parametrize(
    ("arguments", "environment", "named"),
    [
        (["--poll-interval", "soon"], {}, "--poll-interval"),
        (["--no-such-flag"], {}, "--no-such-flag"),
        (["--config", "missing.yaml"], {}, "missing.yaml"),
        ([], {"PODRESOURCES_AGENT_SOKET": "x"}, "PODRESOURCES_AGENT_SOKET"),
    ],
)
def test_the_command_fails_with_one_line(root, arguments, environment, named):
    result = run_command("serve", "--host-root", root, "--socket", root / "a.sock", *arguments, env=environment)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert named in result.stderr


def test_the_help_has_every_setting_with_its_meaning_and_default():
    entries = re.split(r"^  --([a-z-]+) \S+", run_command("serve", "--help").stdout, flags=re.MULTILINE)
    # Lines are wrapped at spaces and hyphens, so spaces are not compared.
    shown = {name: "".join(text.split()) for name, text in zip(entries[1::2], entries[2::2], strict=True)}
    assert shown.keys() == {*map(spelt, SPECS), "config"}
    for name, spec in SPECS.items():
        assert spec.help, name
        default = f"[default: {spec.default}]" if spec.default else ""
        assert shown[spelt(name)] == "".join((spec.help + default).split())

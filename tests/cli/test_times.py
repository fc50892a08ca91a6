"""A time on the command line is taken as it was meant, or refused."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.commands.times import moment
from podresources_agent.client.calls import timed
from tests.cli.older_agent import older_agent
from tests.support.plugin import expect, manifest

NOW = datetime(2026, 12, 28, 12, tzinfo=UTC)


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_times_as_they_are_meant(in_berlin):
    in_utc = {
        "now": "12-28T12:00",
        "5m": "12-28T11:55",
        "1h ago": "12-28T11:00",
        "1w": "12-21T12:00",
        "1w2d12h": "12-19T00:00",
        "today": "12-27T23:00",
        "Yesterday": "12-26T23:00",
        "yesterday 9:05": "12-27T08:05",
        "9:30Z": "12-28T09:30",
        "13:00+00:00": "12-27T13:00",
        "12:59": "12-28T11:59",
        "13:01": "12-27T12:01",
        "2026-07-01": "06-30T22:00",
        "2026-12-27 9:05": "12-27T08:05",
        "2026-12-27t14:05:06,5z": "12-27T14:05:06.5",
        "2026-12-27T14:05:06.123456789Z": "12-27T14:05:06.123456",
        "2026-12-27T14:05-05:00": "12-27T19:05",
        "2026-12-27 14:05:00 -0500": "12-27T19:05",
        "2026-12-27 14:05 UTC": "12-27T14:05",
        "2026-10-25 02:30+02:00": "10-25T00:30",
        "1798380300": "12-27T14:05",
        "@1798380300.25": "12-27T14:05:00.25",
    }
    expected = {text: datetime.fromisoformat(f"2026-{utc}Z") for text, utc in in_utc.items()}
    assert {text: moment(text, NOW) for text in in_utc} == expected


def test_unclear_times_are_refused(in_berlin):
    with_a_date = [" 14.45", " 14,45", "T14-05", "T14", " 14:05.5", " 14:05-30", "14:05", "T", "+01:00", " 25:00"]
    numbers = ["5", "20261227", "2026122714", "1798380300000", "1h30", "1w2", "1M", "-5m", "999999999d"]
    others = ["", "ago", "14.45", "9:00-10:00", "2026-02-30", "27/12/2026", "0001-01-01"]
    for text in (*(f"2026-12-27{rest}" for rest in with_a_date), *numbers, *others):
        with pytest.raises(ValueError, match="expected a time such as"):
            pytest.fail(f"{text!r} was taken for {moment(text, NOW)}")
    for text in ("2026-03-29 02:30", "2026-10-25 02:30"):
        with pytest.raises(ValueError, match="add a zone"):
            moment(text, NOW)


@pytest.mark.parametrize("command", [["usage"], ["usage", "--prometheus", "http://127.0.0.1:0"], ["who", "GPU-0"]])
def test_an_empty_period_is_refused_with_the_fix(cli, command):
    expect(cli(*command, "--since", "2026-03-31", "--until", "2026-03-31"), 2, "give --until 2026-04-01")
    expect(cli(*command, "--since", "1h", "--until", "1h"), 2, "the period is empty")
    expect(cli(*command, "--since", "1m", "--until", "2m"), 2, "--since is later than --until")


def test_a_request_has_the_present_only_if_all_its_times_are_relative(root, cli, tmp_path):
    (tmp_path / "pod.json").write_text(manifest(1))
    commands = ["list --at", "free --at", "topology --at", f"fit -f {tmp_path}/pod.json --at", "who GPU-0 --at"]
    commands += ["who GPU-0 --until now --since", "usage --since", "usage --since 9999d --until"]
    with older_agent(root / "run/agent.sock") as requests:
        for command in commands:
            for text, is_relative in (("5m", True), ("yesterday", False)):
                cli(*command.split(), text)
                assert requests.pop().HasField("now") == is_relative, (command, text)
        cli("usage")
        assert not requests.pop().HasField("now")


def test_fit_takes_no_verdict_from_an_agent_that_cannot_count(root, cli, tmp_path):
    (tmp_path / "pod.json").write_text(manifest(1))
    with older_agent(root / "run/agent.sock"):
        expect(cli("fit", "-f", str(tmp_path / "pod.json")), 3, "the agent is of an older release")


def test_a_relative_time_is_one_instant_however_late_a_node_is_asked():
    at = moment("5m", datetime.now(UTC) - timedelta(seconds=30))
    request = timed(pb.ListRequest(), at=at)
    assert request.at.ToDatetime(UTC) == at
    assert request.now.ToDatetime(UTC) - at >= timedelta(seconds=330)

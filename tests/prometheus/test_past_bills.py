"""`usage --prometheus` over days of written samples, which promtool loads into a real Prometheus."""

import csv
import json
import shutil
import socket
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from podresources_agent.cli.billing.prometheus_api import TOKEN_VARIABLE, PrometheusApi
from tests.prometheus.server import run_prometheus
from tests.support.metrics import needs_promtool, promtool
from tests.support.plugin import document, expect, plugin
from tests.support.waiting import TIMEOUT

needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")

HOUR, INTERVAL = 3600, 60
# All times below are hours from this one. Prometheus has dropped what is older.
ORIGIN = int(time.time()) // 86400 * 86400 - 5 * 86400
# Prometheus itself was down in these hours.
BLACKOUT = (60, 62)
PHYSICAL = "podresources_physical_seconds_total"
HELD, START = "podresources_held_seconds_total", "podresources_held_seconds_start_timestamp_seconds"


class Samples:
    def __init__(self, resource="gpu", counters=(HELD,)):
        self._series, self._resource, self._counters = defaultdict(list), resource, counters

    def write(self, name, labels, since, until, value, offset=0):
        """`value` is a function of the hour, and gives None where there is no sample."""
        series = name + "{" + ",".join(f'{label}="{text}"' for label, text in sorted(labels.items())) + "}"
        for second in range(round(since * HOUR) + INTERVAL - offset, round(until * HOUR) + 1, INTERVAL):
            is_kept = second >= 0 and not BLACKOUT[0] < second / HOUR < BLACKOUT[1]
            if is_kept and (found := value(second / HOUR)) is not None:
                self._series[series].append(f"{series} {found} {ORIGIN + second}\n")

    def run(self, node, since, until, *holdings, job="agent", offset=0, is_old=False, collects="team", start=None):
        """One run of an agent. A holding is a namespace, a team, a number of GPUs, and its first and last hour.

        The team "?" is unknown. With a state directory, the run counts from an earlier hour, `start`.
        """
        target = {"node": node, "job": job, "instance": f"{node}:9480"}
        self.write("up", target, since, until, lambda _: 1, offset)
        if not is_old:
            self.write(START, target, since, until, lambda _: ORIGIN + (start or since) * HOUR, offset)
            collected = target | {"pattern": collects}
            self.write("podresources_agent_collected_label_info", collected, since, until, lambda _: 1, offset)
        for namespace, team, gpus, first, last in holdings:

            def held(hour, gpus=gpus, first=first, last=last):
                return gpus * (min(hour, last) - first) * HOUR if first < hour < last + 24 else None

            own = {"?": {"labels_unknown": "true"}, "": {}}.get(team, {"label_team": team})
            account = {"namespace": namespace, "resource": self._resource} | own
            for counter in self._counters:
                self.write(counter, target | account, since, until, held, offset)

    def text(self):
        return "".join(line for _, lines in sorted(self._series.items()) for line in lines) + "# EOF\n"


def cluster():
    samples = Samples()
    for job, offset in (("agent", 0), ("other", 17)):
        samples.run("twice.example", -100, 70, ("ml", "vision", 2, -100, 70), job=job, offset=offset)
    samples.run("removed", 5.2, 5.4, ("ml", "ads", 8, 5.2, 5.4))
    # The first sample of the second run is higher than the last of the first.
    samples.run("restarted", 3, 10, ("web", "ads", 1, 9.99, 10))
    samples.run("restarted", 10, 20, ("web", "ads", 1, 10, 20))
    # The idle series is removed, and is back three minutes later with a higher value.
    samples.run("daily", 2, 40, ("batch", "", 1, 4, 4.01), ("batch", "", 1, 28.05, 30.05))
    samples.run("crashing", 41, 43, ("ml", "ads", 1, 41, 43))
    samples.write("up", {"node": "crashing", "job": "agent", "instance": "crashing:9480"}, 43, 45, lambda _: 0)
    samples.run("stale", 46, 48)
    samples.write("podresources_agent_stale", {"node": "stale"}, 46, 48, lambda hour: int(hour > 47))
    samples.run("old", 50, 52, ("ml", "", 1, 50, 52), is_old=True)
    samples.run("unlabelled", 55, 56, ("ml", "", 1, 55, 56), collects="app")
    samples.run("undescribed", 57, 57.8, ("ml", "?", 1, 57, 57.3))
    samples.run("steady", 85, 100, ("web", "ads", 1, 85, 100))
    samples.run("evicted", 85, 88, ("ml", "ads", 1, 85, 88))
    samples.run("evicted", 98, 100, ("ml", "ads", 1, 88, 100), start=88)
    samples.run("reused", 85, 87, ("ml", "ads", 1, 85, 87))
    samples.run("reused", 98, 100, ("ml", "ads", 1, 98, 100))
    return samples


@contextmanager
def serving(samples, directory):
    (directory / "samples").write_text(samples.text())
    arguments = "--max-block-duration=500h", "openmetrics", directory / "samples", directory / "data"
    code, output = promtool("tsdb", "create-blocks-from", *arguments)
    assert code == 0, output
    with run_prometheus(directory, [], {"spec": {"groups": []}}, 1000, TIMEOUT) as prometheus:
        yield prometheus.url


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(cluster(), tmp_path_factory.mktemp("prometheus")) as url:
        yield url


def ask(url, since, until, options=""):
    period = f"--since {ORIGIN + since * HOUR} --until {ORIGIN + until * HOUR}"
    return plugin(f"usage -A --prometheus {url} {period} {options}")


def hours(result, field):
    return {row.get(field): round(row["held_seconds"] / HOUR, 4) for row in document(result)["rows"]}


def check_whole_bills(url, monkeypatch):
    read, raw = [], PrometheusApi.raw

    async def counted(*arguments):
        found = await raw(*arguments)
        read.extend(len(each.points) for each in found if each.labels["node"] == "twice.example")
        return found

    monkeypatch.setattr(PrometheusApi, "raw", counted)
    by_node = ask(url, 1.003, 40.503, "--by node -o json")
    assert hours(by_node, "node") == {"twice.example": 79, "removed": 1.6, "restarted": 10.01, "daily": 2.01}
    expect(by_node, 0, "node restarted: short outages of 60.0s")
    # Of the node on which nothing happened, only three hours of samples were read: six series, once a minute.
    assert sum(read) <= 6 * 3 * 61

    assert hours(ask(url, 1, 21, "-o json"), "namespace") == {"ml": 41.6, "web": 10.01, "batch": 0.01}
    by_team = ask(url, 1, 21, "--by label:team -o json")
    assert hours(by_team, "label_value") == {"vision": 40, "ads": 11.61, None: 0.01}
    assert hours(ask(url, 1, 21, "-l team,team!=vision -o json"), "namespace") == {"ml": 1.6, "web": 10.01}
    assert hours(ask(url, 1, 21, "-l !team --resource gpu -o json"), "namespace") == {"batch": 0.01}
    one = ask(url, 1, 21, "--node removed -o csv")
    assert (one.exit_code, list(csv.reader(one.stdout.splitlines()))) == (
        0,
        [
            ["namespace", "resource_name", "unit", "held_seconds", "partial", "physical_seconds"],
            ["ml", "gpu", "device", "5760.000", "false", ""],
        ],
    )
    expect(ask(url, 5, 6), 0, "on 4 nodes (daily, removed, restarted, twice.example), according to Prometheus")
    expect(ask(url, 1, 2, "--by label:app"), 2, "no agent collected the label app", "podMetadata.labels")


def check_partial_bills(url):
    # The oldest sample counts in full if its run began within the period. Otherwise no part of it is guessed at.
    for since, expected in ((-50, 2), (-20 * 365 * 24, 202)):
        older = ask(url, since, 1, "-o json")
        expect(older, 4, "has dropped the samples")
        assert hours(older, "namespace") == {"ml": expected}
    # The counter has made up for the blackout, but a node could have come and gone in it.
    blackout = ask(url, 58, 65, "-o json")
    assert (blackout.exit_code, hours(blackout, "namespace"), len(document(blackout)["gaps"])) == (4, {"ml": 14}, 1)
    assert hours(ask(url, 61, 65, "-o json"), "namespace") == {"ml": 6}
    expect(ask(url, 69, 75), 4, "PARTIAL", "no samples of any agent")
    expect(ask(url, 80, 80.01, "-o csv"), 4, ",0.000,true")
    expect(ask(url, 41, 45.5), 4, "not on record for node crashing", "the agent was down")
    expect(ask(url, 46, 49), 4, "not on record for node stale", "kubelet was down")
    expect(ask(url, 48.1, 54), 4, "node old: an older release of the agent")
    expect(ask(url, 54, 57), 0)
    expect(ask(url, 54, 57, "--by label:team"), 4, "node unlabelled: the agent did not collect the label team")
    expect(ask(url, 56.5, 58), 0)
    for options in ("--by label:team", "-l team=ads"):
        expect(ask(url, 56.5, 58, options), 4, "node undescribed: the labels of some pods were unknown")
    # The evicted agent is away across the end of both periods, and the node with the reused name has really gone.
    for since in (86, 92):
        assert document(ask(url, since, 94, "-o json"))["partial_nodes"] == ["evicted"]
    expect(ask(url, 86, 87.5), 0)
    expect(ask(url, 1, 2, "--node typo"), 4, "node typo: Prometheus has no samples")


@needs_promtool
@needs_prometheus
def test_bills_of_past_days(url, monkeypatch):
    """These share one test, since each process of a parallel run would start a Prometheus of its own."""
    check_whole_bills(url, monkeypatch)
    check_partial_bills(url)
    expect(ask(f"{url}/graph", 1, 2), 3, "answered 404", "without /graph")
    expect(plugin(f"usage -A --prometheus {url} --since 2999-01-01"), 2, "in the future")


@contextmanager
def answering(status, body):
    """Yield the URL of a server that always answers so, and the Authorization headers that it gets."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(self.headers["Authorization"])
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body(self.path).encode())

        do_GET = do_POST  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("status", "body", "text"),
    [
        (200, "<html>", "does not answer as Prometheus does"),
        (200, '{"status": "success", "data": 1}', "does not answer as Prometheus does"),
        (302, "", "answered 302"),
        (503, '{"errorType": "timeout", "error": "query timed out"}', "answered 503: query timed out"),
    ],
)
def test_an_http_error_is_no_answer(status, body, text):
    with answering(status, lambda _: body) as (url, _):
        expect(ask(url, 1, 2), 3, text)


def test_a_warning_of_prometheus_makes_the_bill_partial():
    def body(path):
        labels = {"__name__": START, "node": "a"}
        scrapes = [{"metric": labels, "values": [[ORIGIN + second, ORIGIN] for second in range(0, 4 * HOUR, 60)]}]
        data = ["a"] if "label" in path else {"result": [] if "range" in path else next(results, scrapes)}
        return json.dumps({"status": "success", "data": data, "warnings": warnings})

    for warnings, code in (([], 0), (["a store is down"], 4)):
        results = iter([[0, time.time()]])
        with answering(200, body) as (url, _):
            expect(ask(url, 1, 2), code, *warnings)


def test_credentials_are_sent_and_never_shown(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    with answering(401, lambda _: "") as (url, seen):
        for each in (url, url.replace("//", "//me:secret@")):
            expect(result := ask(each, 1, 2), 3, "answered 401", TOKEN_VARIABLE)
            assert "secret" not in result.output
    assert seen == ["Bearer secret", "Basic bWU6c2VjcmV0"]


def test_what_the_counters_cannot_give_is_refused_with_the_fix():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        expect(ask(url, 1, 2), 3, "connection refused")
        for by in ("pod", "owner", "workload"):
            expect(ask(url, 1, 2, f"--by {by}"), 2, "give --by namespace, node or label:NAME")
        expect(ask(url, 1, 2, "--node-selector pool=gpu"), 2, "name the nodes with --node")
        expect(plugin(f"usage -A --prometheus {url}"), 2, "such as --since 30d")
        expect(ask(url.removeprefix("http://"), 1, 2), 2, "expected a URL")

import itertools
import logging
import time
from contextlib import ExitStack

import pytest

from podresources_agent.kube import watch as watch_module
from podresources_agent.kube.backoff import Backoff
from podresources_agent.kube.watch import Watcher
from podresources_agent.model.labels import LabelFilter
from podresources_agent.sources.apiserver.table import PodTable
from tests.support.apiserver import NODE, container_json, mirror_pod_json, pod_json
from tests.support.background import in_background
from tests.support.waiting import wait_for


class Views(list):
    def wait(self, *uids, problem=None):
        """Until the latest view has exactly these pods, and no problem or one that has this text in it."""

        def matches(view):
            has_problem = problem in (view.problem or "") if problem else view.problem is None
            return has_problem and set(view.pods) == set(uids)

        wait_for(lambda: self and matches(self[-1]), lambda: self)
        return self[-1]

    @property
    def problems(self):
        return [problem for problem, _ in itertools.groupby(view.problem for view in self)]


@pytest.fixture
def watch(server, monkeypatch):
    server.put(pod_json("web", "web"))

    def start(min_backoff=0.005, max_backoff=0.02, **timing):
        for name, seconds in timing.items():
            monkeypatch.setattr(watch_module, name.upper(), seconds)
        monkeypatch.setattr(watch_module, "Backoff", lambda: Backoff(min_backoff, max_backoff))
        views = Views()
        watcher = Watcher(server.kubeconfig, NODE, PodTable(LabelFilter(["app"])), views.append)
        stack.enter_context(in_background(watcher.run()))
        views.stop = stack.close
        return views

    with ExitStack() as stack:
        yield start


def wait_for_requests(server, verb, count):
    wait_for(lambda: len(server.requests_to(verb)) >= count, lambda: server.requests)
    return server.requests_to(verb)


def test_follows_this_nodes_pods_and_reports_only_changes(server, watch):
    server.put(pod_json("far", node="other"))
    views = watch()
    first = views.wait("web")
    server.put(pod_json("web", "web", labels={"ignored": "x"}))
    server.put(pod_json("web", "web", labels={"app": "x"}))
    server.put(pod_json("farther", node="other"))
    server.put(pod_json("db", "db"))
    server.delete("web")
    views.wait("db")
    assert [{uid: pod.labels for uid, pod in view.pods.items()} for view in views] == [
        {"web": ()},
        {"web": (("app", "x"),)},
        {"web": (("app", "x"),), "db": ()},
        {"db": ()},
    ]
    with pytest.raises(TypeError):
        first.pods["db"] = None


def test_quiet_watch_resumes_from_its_bookmark(server, watch):
    views = watch(watch_seconds=1, timeout_seconds=0.9)
    wait_for_requests(server, "watch", 1)
    server.put(pod_json("far", node="other"))
    first, second = wait_for_requests(server, "watch", 2)
    assert int(second.query["resourceVersion"]) == int(first.query["resourceVersion"]) + 1
    assert len(views) == len(server.requests_to("list")) == 1


def test_outage_keeps_the_pods_and_the_watch_resumes(server, watch, caplog):
    views = watch()
    views.wait("web")
    server.stop()
    views.wait("web", problem=f"cannot reach {server.url}: connection refused")
    server.put(pod_json("db", "db"))
    server.start()
    views.wait("web", "db")
    assert len(server.requests_to("list")) == 1
    assert not caplog.records


@pytest.mark.parametrize("in_stream", [True, False])
def test_forgotten_version_leads_to_a_fresh_list(server, watch, in_stream):
    server.gone_in_stream = in_stream
    views = watch()
    views.wait("web")
    server.stop()
    views.wait("web", problem="refused")
    server.delete("web")
    server.put(pod_json("db", "db"))
    server.compact()
    server.start()
    views.wait("db")
    assert [list(view.pods) for view in views if not view.problem] == [["web"], ["db"]]
    assert [request.query["resourceVersion"] for request in server.requests_to("list")] == ["0", "2"]


def test_falling_behind_once_is_no_problem(server, watch):
    views = watch()
    wait_for_requests(server, "watch", 1)
    server.hang()
    server.put(pod_json("db", "db"))
    server.compact()
    server.resume()
    views.wait("web", "db")
    assert views.problems == [None]
    assert len(server.requests_to("list")) == 2


def test_frozen_server_is_noticed(server, watch):
    views = watch(silence_seconds=1.3)
    wait_for_requests(server, "watch", 1)
    server.hang()
    views.wait("web", problem="no answer")
    server.resume()
    views.wait("web")
    assert views.problems == [None, f"no answer from {server.url} in time", None]
    assert len(server.requests_to("list")) == 1


def test_healthy_watch_lasts_minutes(server, watch):
    watch()
    assert 300 <= int(wait_for_requests(server, "watch", 1)[0].query["timeoutSeconds"]) < 600


@pytest.mark.parametrize("is_cut", [False, True])
def test_silent_or_cut_watch_of_a_healthy_server_is_no_problem(server, watch, is_cut):
    views = watch() if is_cut else watch(silence_seconds=1.8)
    (first,) = wait_for_requests(server, "watch", 1)
    if is_cut:
        wait_for(lambda: time.monotonic() > first.at + 0.5)
        server.cut_connections()
    requests = wait_for_requests(server, "watch", 3)
    assert [int(request.query["timeoutSeconds"]) > 1 for request in requests] == [True, False, True]
    assert views.problems == [None]
    assert len(server.requests_to("list")) == 1


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_retry_after_is_honoured(server, watch, verb):
    server.failures[verb], server.retry_after = 429, "1"
    watch()
    first, second = wait_for_requests(server, verb, 2)
    assert second.at - first.at >= 1


def test_busy_server_that_breaks_off_a_watch_gets_its_pause_and_no_list(server, watch):
    server.bodies["watch"] = {"type": "ERROR", "object": {"code": 429, "details": {"retryAfterSeconds": 1}}}
    watch()
    first, second = wait_for_requests(server, "watch", 2)
    assert second.at - first.at >= 1
    assert len(server.requests_to("list")) == 1


def test_forbidden_list_backs_off_with_one_problem(server, watch):
    server.forbid("list")
    views = watch(min_backoff=0.01, max_backoff=0.16)
    requests = wait_for_requests(server, "list", 6)
    assert requests[5].at - requests[4].at >= 0.08
    server.forbid()
    views.wait("web")
    assert views.problems == ["the permission to list pods is missing (403 Forbidden)", None]


def test_forbidden_watch_neither_flaps_nor_lists_again(server, watch):
    server.forbid("watch")
    views = watch()
    wait_for_requests(server, "watch", 4)
    assert views.problems == [None, "the permission to watch pods is missing (403 Forbidden)"]
    assert len(server.requests_to("list")) == 1


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (b"", "the server ended the watch as soon as it began"),
        (b"<html>\n", "the server's reply is not a JSON object"),
        ({"type": "NEW"}, "the server sent an event of an unknown type"),
        ({"type": "ERROR", "object": {"code": 410}}, "the server broke off the watch with error 410"),
    ],
)
def test_watches_that_never_work_are_one_lasting_problem(server, watch, body, problem):
    server.bodies["watch"] = body
    views = watch()
    wait_for_requests(server, "watch", 5)
    assert views.problems == [None, problem]


def test_other_reply_is_not_taken_for_an_empty_list(server, watch):
    server.bodies["list"] = {"kind": "Status", "metadata": {"resourceVersion": "1"}}
    assert watch().wait(problem="list").problem == "the server's reply is not a list of pods"


def test_refused_version_is_dropped_from_the_list(server, watch):
    server.failures["list"] = 504
    watch()
    assert [request.query["resourceVersion"] for request in wait_for_requests(server, "list", 2)[:2]] == ["0", ""]


def test_malformed_pod_costs_only_itself_and_is_logged_once(server, watch, caplog):
    caplog.set_level(logging.DEBUG)
    containers = [container_json(limits={"cpu": "lots"}, env=[{"name": "KEY", "value": "SECRET"}])]
    server.put(pod_json("bad", "bad", containers=containers))
    views = watch()
    views.wait("web")
    server.put(pod_json("bad", "bad", containers=containers))
    server.put(pod_json("bad", "bad"))
    views.wait("web", "bad")
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno >= logging.INFO]
    assert "default/bad: limits.cpu: 'lots' is not a quantity" in warning
    assert "SECRET" not in caplog.text
    assert views.problems == [None]


def test_recreated_mirror_pod_keeps_the_static_uid(server, watch):
    server.put(mirror_pod_json("etcd", "first", "static"))
    views = watch()
    before = views.wait("web", "static")
    server.delete("etcd")
    views.wait("web")
    server.put(mirror_pod_json("etcd", "second", "static"))
    assert views.wait("web", "static") == before


def test_stop_does_not_wait_for_a_frozen_server(server, watch):
    server.hang()
    views = watch()
    wait_for_requests(server, "list", 1)
    views.stop()
    assert not views


def test_needs_a_node_name(server):
    with pytest.raises(ValueError, match="name is empty"):
        Watcher(server.kubeconfig, "", PodTable(LabelFilter([])))


def test_a_lack_of_threads_is_a_problem_that_passes(server, watch, monkeypatch):
    async def no_thread(*_):
        raise RuntimeError("can't start new thread")

    views = watch(watch_seconds=1)
    views.wait("web")
    with monkeypatch.context() as patch:
        patch.setattr(watch_module, "on_thread", no_thread)
        server.put(pod_json("db", "db"))
        views.wait("web", problem="internal error")
    views.wait("web", "db")

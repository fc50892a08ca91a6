"""The commands that ask many nodes, through the stand-in API server and real daemons."""

import csv
import json
import threading
from datetime import UTC, datetime

import pytest
import yaml

from podresources_agent.logs import log
from podresources_agent.model.devices import Device
from tests.support.cluster_api import NARROW_ROLE, Node
from tests.support.past import settled
from tests.support.plugin import document, expect, manifest, plugin, rows
from tests.support.pods import GPU, pod
from tests.support.waiting import wait_for


@pytest.fixture
def busy(fleet):
    """On node-a, each NUMA node has one free GPU. On node-b, NUMA node 1 has two. On node-c, all are free."""
    fleet.run("node-a", pod("left", gpus=[0], namespace="ml"))
    fleet.run("node-a", pod("right", gpus=[2]))
    fleet.run("node-b", pod("trainer", cpus=[2, 3], gpus=[0, 1], namespace="ml"))
    fleet.api.rules = NARROW_ROLE
    return fleet


def test_list_follows_the_habits_of_kubectl(busy, tmp_path):
    assert rows(plugin("list -A")) == [
        ["NODE", "NAMESPACE", "NAME", "CPUS", "MEMORY", "NUMA", "DEVICES"],
        ["node-a", "default", "right", "-", "-", "1", "GPU-2"],
        ["node-a", "ml", "left", "-", "-", "0", "GPU-0"],
        ["node-b", "ml", "trainer", "2-3", "-", "0", "GPU-0,GPU-1"],
    ]

    def names(*arguments):
        return [row[2] for row in rows(plugin(*arguments))[1:]]

    busy.api.nodes["node-b"].labels["pool"] = "gpu"
    in_ml = busy.api.write_kubeconfig(tmp_path / "kubeconfig", namespace="ml")
    assert names("list") == ["right"]
    assert names("list --kubeconfig", in_ml) == names("list -n ml --node node-b --node node-a") == ["left", "trainer"]
    assert names("list -n default -A --node-selector pool=gpu") == ["trainer"]
    assert rows(plugin("list -A --node node-b"))[1][:2] == ["ml", "trainer"]
    expect(plugin("list --node node-c"), 0, "No pods found.", "only the context's namespace, default")


def test_options_can_be_written_as_for_kubectl(busy, cli):
    expected = plugin("list -n ml -o json").stdout
    for line in ("list -n=ml -o=json", "-n ml list -ojson", "--context test --namespace=ml list -o json"):
        assert plugin(line).stdout == expected, line
    assert cli("list", "--all-nodes", "-n=ml", "-o=json").stdout == expected
    expect(plugin("-n free list"), 0, "No pods found.")
    expect(plugin("-n=ml get trainer"), 0, "Node: node-b")
    expect(plugin("check -A=true"), 2, "No such option")


def test_the_agents_own_program_takes_the_same_options(busy, cli):
    assert cli("list", "--all-nodes").stdout == plugin("list -A").stdout
    expect(cli("get", "trainer", "--context", "test"), 0, "Node: node-b")
    expect(cli("doctor", "--node", "node-a"), 0, "is ready on node node-a")
    expect(cli("doctor", "--all-nodes", "--host-root", "/host"), 2, "--host-root is for a check of this node")
    expect(cli("list", "--socket", "/none", "--all-nodes"), 2, "cannot be used with --all-nodes")


@pytest.mark.parametrize("command", ["list", "get ml/trainer", "free", "topology", "who GPU-0", "usage", "check"])
def test_documents_name_the_node(busy, cli, command):
    over_socket = document(cli(*command.split(), "-o", "json", "--socket", busy.daemons["node-b"].socket))
    alone = document(plugin(f"{command} -o json --node node-b"))
    many = document(plugin(f"{command} -o json --all-nodes"))
    [among_many] = [each for each in many["nodes"] if each["node"] == "node-b"]
    assert (over_socket["node"], alone["node"], many["partial"], many["failures"]) == ("node-b", "node-b", False, [])
    assert over_socket.keys() == alone.keys() == among_many.keys()


def test_long_documents_are_printed_as_the_libraries_would(busy):
    for command in ("list -A", f"free --min-free {GPU}=3"):
        text = plugin(f"{command} -o json").stdout
        assert text == json.dumps(json.loads(text), indent=2) + "\n"
        assert plugin(f"{command} -o yaml").stdout == yaml.safe_dump(json.loads(text), sort_keys=False)


def test_free_filters_and_sorts_by_what_one_numa_node_has(busy, cli):
    def places(options):
        return [(row[0], row[1], row[5]) for row in rows(plugin(f"free {options}"))[1:]]

    roomy = [("node-b", "1", "2"), ("node-c", "0", "2"), ("node-c", "1", "2")]
    assert places(f"--resource {GPU} --min-free 2") == roomy
    assert places(f"--resource {GPU} --sort-by free") == [
        *roomy,
        *[("node-a", "0", "1"), ("node-a", "1", "1"), ("node-b", "0", "0")],
    ]
    assert places(f"--min-free {GPU}=2 --min-free cpu=3 --node-selector kubernetes.io/hostname=node-c") == [
        ("node-c", "1", "4"),
        ("node-c", "1", "2"),
    ]
    [first, *_] = nodes = document(plugin(f"free --resource {GPU} --min-free 1 --sort-by free -o json"))["nodes"]
    assert [each["node"] for each in nodes] == ["node-b", "node-c", "node-a"]
    assert ([each["id"] for each in first["free_devices"]], first["free_cpu_ids"]) == (["GPU-2", "GPU-3"], [])
    expect(plugin(f"free --resource {GPU} --min-free 3"), 0, "No NUMA node has that much free.")
    expect(plugin("free --resource memory --min-free 1Gi --numa 1"), 0, "node-a 1 memory")
    expect(plugin("free --resource gpu"), 0, "no agent that answered knows the resource gpu", GPU)
    expect(
        plugin("free --resource gpu.example.com"),
        0,
        "3 nodes (node-a, node-b, node-c): the node may have",
        "--dra-inventory",
    )
    on_socket = cli("free", "--resource", GPU, "--min-free", 2, "--socket", busy.daemons["node-b"].socket)
    assert rows(on_socket)[1:] == [["1", GPU, "2", "0", "2", "GPU-2,GPU-3"]]


def test_who_hears_only_from_nodes_that_know_the_thing(busy):
    rare = busy.run("node-c", pod("rare", devices=[Device("example.com/fpga", "FPGA-9")]))
    then = settled(busy.daemons["node-c"]).isoformat()
    result = plugin("who FPGA-9")
    assert ([row[:4] for row in rows(result)[1:]], result.stderr) == (
        [["node-c", "default/rare", "main", "FPGA-9"]],
        "",
    )
    busy.delete("node-c", rare)
    expect(plugin("who FPGA-9 --at", then), 0, "node-c default/rare")
    expect(plugin("who GPU-1"), 0, "node-b ml/trainer", "On 2 nodes (node-a, node-c): No pod was given GPU-1")
    assert plugin("who GPU-x").output.count("spelling") == plugin("who GPU-x -o json").stderr.count("spelling") == 1
    expect(plugin("who GPU-1 --at 1h"), 3, "On 3 nodes (node-a, node-b, node-c): Unknown")
    expect(plugin("who GPU-1 --since 1h"), 4, "node-b ml/trainer", "3 nodes (node-a, node-b, node-c): no data")


def test_who_names_the_nodes_that_cannot_look_an_address_up(busy):
    busy.run("node-c", pod("router", devices=[Device("example.com/nic", "0000:41:00.0")]))
    expect(plugin("who 0000:41:00.0"), 0, "node-c default/router", "node node-a: default/right may have a part of it")


def test_usage_adds_up_across_nodes(busy):
    since = datetime.now(UTC)
    until = max(map(settled, busy.daemons.values()))
    period, seconds = f"-A --since {since.isoformat()} --until {until.isoformat()}", (until - since).total_seconds()

    def gpus_by(by, *columns):
        table = csv.DictReader(plugin(f"usage {period} --resource {GPU} --by {by} -o csv").stdout.splitlines())
        return {tuple(map(row.get, columns)): pytest.approx(float(row["held_seconds"]), abs=0.001) for row in table}

    assert gpus_by("namespace", "node", "namespace") == {(None, "default"): seconds, (None, "ml"): 3 * seconds}
    assert gpus_by("node", "node") == {("node-a",): 2 * seconds, ("node-b",): 2 * seconds}
    assert gpus_by("pod", "node", "name")["node-b", "trainer"] == 2 * seconds
    totals = document(plugin(f"usage {period} --by namespace --resource {GPU} -o json"))["rows"]
    assert totals[1]["held_seconds"] == pytest.approx(3 * seconds, abs=0.001)
    expect(plugin(f"usage {period}"), 0, "NODE NAMESPACE NAME RESOURCE", "node-b ml trainer cpu")
    expect(plugin(f"usage {period}"), 0, "on 3 nodes (node-a, node-b, node-c).")
    expect(plugin("usage"), 0, "in the namespace default on 3 nodes", "only the context's namespace")


@pytest.mark.parametrize("by", ["pod", "node", "namespace", "owner"])
def test_the_rows_of_a_document_are_those_of_the_table(busy, by):
    asked = f"usage -A --until {max(map(settled, busy.daemons.values())).isoformat()} --by {by}"
    table = list(csv.DictReader(plugin(f"{asked} -o csv").stdout.splitlines()))
    listed = document(plugin(f"{asked} -o json"))["rows"]
    assert len(listed) == len(table) == len(plugin(asked).stdout.splitlines()) - 3 > 0
    for row, cells in zip(listed, table, strict=True):
        assert row["held_seconds"] == pytest.approx(float(cells["held_seconds"]), abs=0.001)
        assert row.get("physical_seconds", -1) == pytest.approx(float(cells["physical_seconds"] or -1), abs=0.001)
        names = cells.keys() - {"unit", "held_seconds", "physical_seconds", "partial"}
        assert {name: row[name] for name in names} == {name: cells[name] for name in names}


def test_a_bill_is_partial_in_every_format_after_an_agent_lost_its_history(busy):
    since = datetime.now(UTC)
    asked = f"usage -A --since {since.isoformat()} --until {settled(busy.daemons['node-b']).isoformat()}"
    assert plugin(f"{asked} -o csv").stdout.count(",false,") == 4
    busy.api.nodes["node-b"].created -= 86400
    busy.replace_agent("node-b")
    results = {output: plugin(f"{asked} -o {output}") for output in ("wide", "csv", "json", "yaml")}
    for result in (text := plugin(asked), *results.values()):
        expect(result, 4, "not on record for node node-b", "node node-b: no data")
    assert [each.stdout.splitlines()[1].split()[0] for each in (text, results["wide"])] == ["PARTIAL:"] * 2
    assert [row["partial"] for row in csv.DictReader(results["csv"].stdout.splitlines())] == ["true"] * 2
    for bill in (document(results["json"]), yaml.safe_load(results["yaml"].stdout)):
        assert (bill["partial"], bill["partial_nodes"]) == (True, ["node-b"])
        assert [each["partial"] for each in bill["nodes"]] == [False, True, False]


def test_a_bill_names_its_nodes_since_a_removed_one_is_not_in_it(busy):
    del busy.api.nodes["node-b"]
    covered = "on 2 nodes (node-a, node-c). Nodes that have been removed are counted only with --prometheus."
    assert plugin("usage -A").stdout.splitlines()[0].endswith(covered)
    assert covered in plugin("usage -A -o csv").stderr


def test_the_time_before_a_node_existed_is_not_missing(busy):
    expect(plugin("usage -A --since 1w"), 0, "3 nodes (node-a, node-b, node-c): short outages of")
    expect(plugin("usage -A --since 1w --node node-a"), 0, "on node node-a.", "the agent was down or starting")
    until = datetime.now(UTC)
    busy.api.add(Node("joining", created=until.timestamp() + 1))
    expect(plugin(f"usage -A --until {until.isoformat()}"), 0, "no answer from node joining")
    del busy.api.nodes["joining"]
    # The daemon's start alone becomes a negligible share of the node's life once the shared fleet is a minute old.
    busy.api.nodes["node-c"].created -= 60
    expect(plugin("usage -A --since 1w"), 0, "short outages of")
    busy.agent_pod("node-c").restarts = "1 (5s ago)"
    expect(plugin("usage -A --since 1w"), 4, "not on record for node node-c")


def test_fit_says_which_nodes_would_admit_a_pod(busy):
    result = plugin("fit -f -", stdin=manifest(2))
    expect(result, 0, "Pod/job: admitted on 2 nodes, rejected on 1 node", "the scheduler knows nothing of NUMA nodes")
    expect(result, 0, "node-b admitted 1", "node-a rejected - TopologyAffinityError: container main wants 2")
    [summary] = document(plugin("fit -f - -o json", stdin=manifest(2)))["pods"]
    assert (summary["object"], summary["admitted_on"]) == ("Pod/job", ["node-b", "node-c"])
    expect(plugin("fit -f -", stdin=manifest(3)), 1, "rejected on 3 nodes")
    expect(plugin("fit -f - --node node-a", stdin=manifest(2)), 1, "Pod/job: rejected with TopologyAffinityError")


def test_check_reports_a_fault_even_if_nodes_are_missing(busy):
    expect(plugin("check -A"), 0, "node-b ml trainer aligned none", "3 pods on 3 nodes: 3 partly checked")
    expect(plugin("check"), 0, "1 pod on 3 nodes", "Use -A")
    busy.add_down_node("node-d")
    expect(plugin("check -A"), 4, "3 partly checked (partial)")
    assert document(plugin("check -A -o json"))["result"] == "unknown"
    busy.run("node-c", pod("split", cpus=[2], gpus=[3]))
    expect(plugin("check -A"), 1, "default/split on node-c", "no answer from node node-d")


@pytest.mark.parametrize(
    "command",
    ["list", "get right", "free", "topology", "who GPU-0", "usage", "fit -f -", "why none", "check"],
)
def test_every_command_names_a_node_that_is_down(busy, command):
    busy.add_down_node("node-d")
    text, as_json = (plugin(f"{command} --all-nodes {output}", stdin=manifest(1)) for output in ("", "-o json"))
    expect(text, 4, "no answer from node node-d: the node is NotReady. Fix:", "need the node's kubelet", "crictl exec")
    failures = [(each["node"], each["reason"]) for each in document(as_json)["failures"]]
    assert (as_json.exit_code, document(as_json)["partial"], failures) == (4, True, [("node-d", "NODE_DOWN")])


def test_a_ready_node_whose_kubelet_is_down_gets_a_command_to_run_on_the_node(busy):
    busy.api.nodes["node-c"].kubelet = "refusing"
    advice = "--label io.kubernetes.pod.namespace=podresources-agent) podresources-agent list"
    expect(plugin("list --node node-c"), 3, "cannot reach the node's kubelet", "still serves its metrics", advice)


def test_failures_are_grouped_by_cause(busy):
    busy.api.add(*(Node(f"bare-{number:02}") for number in range(30)))
    busy.agent_pod("node-b").annotations.clear()
    busy.api.nodes["node-c"].kubelet = "silent"
    result = plugin("list -A --node-timeout 1s")
    expect(
        result, 4, "node-a ml left", "30 nodes (bare-00,", "bare-19 and 10 more", "node-b: the agent has forwarding off"
    )
    assert (len(result.stderr.splitlines()), "node node-c: no answer in time" in result.stderr) == (3, True)
    busy.api.nodes["node-c"].kubelet = "up"
    expect(plugin("list -A -o wide"), 4, "bare-29)")
    expect(
        plugin("doctor"), 1, "agents of 2 of 33 nodes", "FAIL agent on: 30 nodes", "FAIL port-forward on: node node-b"
    )


def test_a_stale_node_makes_the_answer_partial(busy):
    busy.nodes["node-b"].kubelet.stop()
    try:
        busy.daemons["node-b"].wait_until_stale()
        for command in ("list -A", "who GPU-3", "check -A", "fit -f -", "usage"):
            expect(plugin(command, stdin=manifest(1)), 4, "node node-b: kubelet is down")
        expect(plugin(f"free --resource {GPU} --min-free 2"), 4, f"node-b 1 {GPU} 2 0 2 (stale)")
        assert document(plugin("list -o json"))["stale_nodes"] == ["node-b"]
        expect(plugin("list -A --node node-b"), 0, "trainer", "stale")
        expect(plugin("doctor"), 1, "WARN daemon on: node node-b", "FAIL kubelet on: node node-b", "kubelet is running")
    finally:
        busy.nodes["node-b"].kubelet.start()


def test_no_answer_at_all(fleet):
    expect(plugin("list --node none"), 3, "there is no node none")
    expect(plugin("list --node-selector pool=none"), 3, "no node matches the selector pool=none")
    expect(plugin("list --context none"), 3, "none")
    expect(plugin("doctor --context none"), 1, "FAIL kubeconfig")
    assert document(plugin("doctor --context none -o json"))["partial"]
    fleet.api.rules = {rule for rule in NARROW_ROLE if rule[1] != "pods/portforward"}
    for command in ("list", "watch"):
        expect(plugin(command), 3, "no answer from 3 nodes", "pods/portforward", "no node answered")
    expect(plugin("free --node node-a"), 3, "no answer from node node-a", "pods/portforward")
    assert len(document(plugin("list -o json"))["failures"]) == 3
    expect(plugin("doctor"), 1, "FAIL rights on: 3 nodes")


def test_a_watch_that_has_ended_leaves_logging_on_and_lists_no_more_nodes(fleet, caplog):
    fleet.api.rules = {rule for rule in NARROW_ROLE if rule[1] != "pods/portforward"}
    expect(plugin("watch"), 3, "no node answered")
    log.warning("a later warning")
    assert "a later warning" in caplog.messages
    wait_for(lambda: not [thread for thread in threading.enumerate() if "_relist" in thread.name])


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("list --node=", "it is empty"),
        ("list --node a --all-nodes", "--node cannot be used with"),
        ("list --node-selector =", "selector is not valid"),
        ("list --concurrency 0", "whole number"),
        ("list --node-timeout soon", "duration"),
        ("list --socket /none", "--socket"),
        ("list --at 2999-01-01", "in the future"),
        ("free --min-free 4", "needs one --resource"),
        ("free --min-free cpu=-1", "negative"),
        ("free --sort-by free", "needs a --resource"),
        ("topology", "with --node"),
        ("topology --all-nodes --watch", "with --node"),
        ("watch --since 5", "needs one --node"),
        ("usage --by node --node node-a", "needs several nodes"),
        ("serve", "No such command"),
    ],
)
def test_bad_usage(fleet, command, text):
    expect(plugin(command), 2, text)

"""Publishing the NodeResourceTopology, over real HTTP."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from podresources_agent.logs import Problems
from podresources_agent.nrt.publisher import TopologyPublisher
from podresources_agent.nrt.resource_topology import StaleError
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.apiserver import NODE, FakeApiServer, container_json, pod_json
from tests.support.background import in_background
from tests.support.pods import pod
from tests.support.resource_topology import FINGERPRINT, attributes, fingerprint_of, resources
from tests.support.waiting import wait_for

RESOURCE = "noderesourcetopologies.topology.node.k8s.io"
OWNER = {"apiVersion": "v1", "kind": "Node", "name": NODE, "uid": "node-uid"}
PINNED = container_json("main", {"cpu": "1", "memory": "1Mi"})
GUARANTEED = {"qosClass": "Guaranteed"}


@pytest.fixture
def api(tmp_path):
    with FakeApiServer(tmp_path) as server:
        server.nodes[NODE] = "node-uid"
        server.topologies = {}
        yield server


def writes(api):
    return [request for request in api.requests if request.verb in ("post", "put")]


def wait_for_checks(api):
    """Until the publisher has read the object, and acted on what it found."""
    target = len(api.requests_to("get")) + 3
    wait_for(lambda: len(api.requests_to("get")) >= target)


class TestThroughTheDaemon:
    @pytest.fixture
    def connect(self, node, api, start):
        node.install(two_socket_machine())
        usual = {"publish_topology": True, "kubeconfig": api.kubeconfig, "node_name": NODE, "publish_interval": "10ms"}
        return lambda **settings: start(**usual | settings)

    def test_it_follows_the_pods_and_a_restart_writes_nothing(self, node, api, connect):
        agent = connect(repair_interval="1h", forked=False)
        created = wait_for(lambda: api.topologies.get(NODE), agent.log)
        assert (created["metadata"]["ownerReferences"], resources(created, 0)["cpu"]) == ([OWNER], (4, 2, 2))

        a = pod("a", cpus=[2])
        node.run(a)
        api.put(pod_json("a", a.uid, containers=[PINNED], status=GUARANTEED))
        wait_for(lambda: attributes(api.topologies[NODE])[FINGERPRINT] == fingerprint_of(a))
        assert resources(api.topologies[NODE], 0)["cpu"] == (4, 2, 1)
        assert {request.verb for request in api.requests} == {"list", "watch", "get", "post", "put"}
        assert agent.stop() == 0

        before = writes(api)
        agent = connect(repair_interval="10ms")
        node.run(pod("without-a-mirror"))
        wait_for(lambda: len(agent.uids()) == 2 and not agent.list().metadata_problem)
        wait_for_checks(api)
        assert writes(api) == before

    def test_the_fingerprint_follows_phases_of_which_kubelets_list_says_nothing(self, node, api, connect):
        def report(subject, phase):
            api.put(pod_json(subject.name, subject.uid, containers=[PINNED], status=GUARANTEED | {"phase": phase}))

        def wait_for_fingerprint(*pods):
            wait_for(lambda: attributes(api.topologies[NODE])[FINGERPRINT] == fingerprint_of(*pods))

        a, job = pod("a", cpus=[2]), pod("job")
        node.run(a)
        report(a, "Pending")
        report(job, "Succeeded")
        connect(repair_interval="1h", fingerprint_method="with-extended-resources")
        first = wait_for(lambda: writes(api))[0].body
        assert (attributes(first)[FINGERPRINT], resources(first, 0)["cpu"]) == (fingerprint_of(job), (4, 2, 1))
        assert attributes(first)[f"{FINGERPRINT}Method"] == "with-exclusive-resources"
        report(a, "Running")
        wait_for_fingerprint(a, job)
        api.delete("job")
        wait_for_fingerprint(a)

    def test_nothing_is_written_while_kubelet_is_incomplete(self, node, api, connect):
        a = pod("a", cpus=[2])
        node.run(a)
        node.unlist(a)
        api.put(pod_json("a", a.uid))
        agent = connect(restart_grace="1h", admission_timeout="1h")
        agent.read_kubelet(times=6)
        assert (agent.status().stale, api.requests_to("get")) == (True, [])
        node.list(a)
        wait_for(lambda: writes(api))
        assert resources(writes(api)[0].body, 0)["cpu"] == (4, 2, 1)

    def test_a_hanging_server_delays_neither_pods_nor_the_exit(self, node, api, connect):
        api.hang()
        agent = connect(forked=False, fingerprint_finished_pods=False)
        wait_for(lambda: api.requests)
        node.run(pod("a"))
        wait_for(agent.uids)
        assert (agent.stop(), len(api.requests)) == (0, 1)

    def test_each_obstacle_is_named_until_it_is_gone(self, api, connect):
        api.nodes, api.topologies = {}, None
        api.forbid("get")
        agent = connect(publish_interval="1ms")
        agent.wait_for_problem("publish-topology", f"the permission to get {RESOURCE} is missing")
        api.forbid()
        agent.wait_for_problem("publish-topology", f"there is no Node named {NODE}")
        api.nodes[NODE] = "node-uid"
        agent.wait_for_problem("publish-topology", f"the CRD {RESOURCE} is not installed")
        api.topologies = {}
        wait_for(lambda: "publish-topology" not in agent.problems())
        assert NODE in api.topologies


class TestAlone:
    @pytest.fixture
    def publish(self, api):
        """Starts a publisher of `zones`, which are stale while they are None."""
        state = SimpleNamespace(zones=["first"], problems=[], asked=0, publisher=None)

        def current():
            zones = state.zones
            state.asked += 1
            if zones is None:
                raise StaleError
            return {"metadata": {"name": NODE}, "zones": zones}

        def change(zones):
            state.zones = zones
            state.loop.call_soon_threadsafe(state.publisher.wake)

        class Outcomes(Problems):
            def report(self, source, cause, cause_type):
                if state.problems[-1:] != [cause]:
                    state.problems.append(cause)

            def clear(self, source):
                if any(state.problems[-1:]):
                    state.problems.append(None)

        def begin(publish_interval=0.001, repair_interval=3600):
            intervals = {"publish_interval": publish_interval, "repair_interval": repair_interval}
            settings = Settings(node_name=NODE, kubeconfig=api.kubeconfig, **intervals)
            state.publisher = TopologyPublisher(settings, current, Outcomes())
            state.loop = stack.enter_context(in_background(state.publisher.run()))
            return state

        state.change = change
        with ExitStack() as stack:
            state.stop = stack.close
            yield begin

    @staticmethod
    def stored(api, zones):
        return wait_for(lambda: (found := api.topologies.get(NODE)) and found["zones"] == zones and found)

    def test_an_edit_is_undone_but_for_the_metadata(self, api, publish):
        publish(repair_interval=0.01)
        edited = self.stored(api, ["first"]) | {"zones": [], "topologyPolicies": ["None"]}
        other = {"kind": "DaemonSet", "name": "other"}
        api.put_topology(edited | {"metadata": {"name": NODE, "labels": {"a": "b"}, "ownerReferences": [other]}})
        repaired = self.stored(api, ["first"])
        assert (repaired["metadata"]["labels"], repaired["metadata"]["ownerReferences"]) == ({"a": "b"}, [other, OWNER])
        assert "topologyPolicies" not in repaired

    def test_a_node_that_is_registered_anew_owns_the_new_object(self, api, publish):
        publish(repair_interval=0.01)
        self.stored(api, ["first"])
        api.nodes[NODE] = "another-uid"
        api.topologies.clear()
        assert self.stored(api, ["first"])["metadata"]["ownerReferences"] == [OWNER | {"uid": "another-uid"}]

    @pytest.mark.parametrize("deleted", [False, True])
    def test_one_conflict_is_no_problem(self, api, publish, deleted):
        state = publish()
        api.put_topology(self.stored(api, ["first"]))
        if deleted:
            api.topologies.clear()
        state.change(["second"])
        self.stored(api, ["second"])
        assert (len(writes(api)), state.problems) == (3, [])

    def test_changes_within_the_interval_wait(self, api, publish):
        state = publish(publish_interval=3600)
        self.stored(api, ["first"])
        asked = state.asked
        state.change(["second"])
        wait_for(lambda: state.asked > asked)
        state.stop()
        assert len(writes(api)) == 1

    def test_what_turned_stale_during_a_slow_read_is_not_written(self, api, publish):
        api.hang()
        state = publish()
        wait_for(lambda: api.requests)
        state.change(None)
        asked = state.asked
        api.resume()
        wait_for(lambda: state.asked > asked)
        state.change(["second"])
        self.stored(api, ["second"])
        assert [request.body["zones"] for request in writes(api)] == [["second"]]

    def test_a_missing_permission_is_named_and_the_write_is_retried(self, api, publish):
        api.forbid("post", "put")
        state = publish()
        wait_for(lambda: len(writes(api)) > 1)
        api.forbid("put")
        self.stored(api, ["first"])
        state.change(["second"])
        wait_for(lambda: len(state.problems) == 3)
        api.forbid()
        wait_for(lambda: len(state.problems) == 4)
        denied = [f"the permission to {verb} {RESOURCE} is missing (403 Forbidden)" for verb in ("create", "update")]
        assert (state.problems, api.topologies[NODE]["zones"]) == ([denied[0], None, denied[1], None], ["second"])

    def test_a_server_that_alters_the_object_is_a_problem(self, api, publish):
        api.bodies["post"] = {"metadata": {"name": NODE}}
        state = publish()
        assert "the API server alters the NodeResourceTopology" in wait_for(lambda: state.problems)[0]

    def test_retry_after_is_honoured(self, api, publish):
        api.failures["get"], api.retry_after = 429, "1"
        publish()
        wait_for(lambda: len(api.requests) > 1)
        assert api.requests[1].at - api.requests[0].at >= 1

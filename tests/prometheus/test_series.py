from dataclasses import replace

from podresources_agent.simulator.sysfs import two_socket_machine
from tests.support.metrics import ANY_PORT, Scrape
from tests.support.pods import container, pod
from tests.support.waiting import wait_for


def test_the_drift_of_an_unlisted_container_has_a_series(node, start):
    init = container("init", cpus=[2, 3])
    node.install(two_socket_machine())
    node.run(staged := pod("staged", cpus=[2], unlisted=[init]))
    node.enforce(replace(staged, containers=(init,)), cpu_ids=(2, 3, 7))
    agent = start(drift_grace="1ms", metrics_address=ANY_PORT)
    wait_for(lambda: Scrape(agent).by("container_drifted", "container") == {"init": 1})

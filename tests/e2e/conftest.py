"""Boots each machine once, and runs on it the tests that are marked for it."""

import re
import subprocess
import time

import pytest

from tests.e2e.cluster import HOME, LAB, MACHINES, RUN, Cluster
from tests.e2e.release import PREVIOUS_COMMIT, Release


def pytest_addoption(parser):
    parser.addoption("--machine", action="append", choices=list(MACHINES), help="Run only on this machine.")
    parser.addoption("--reuse-lab", action="store_true", help="Use the lab if it has this image, and leave it up.")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*machines): where a test runs, if not just on the default machine")
    config.addinivalue_line("markers", "last: it changes the installation, which takes time to restore")
    config.addinivalue_line("markers", "final: it shuts the lab down, so nothing can follow it on its machine")


def pytest_generate_tests(metafunc):
    if "cluster" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("on")
    metafunc.parametrize("cluster", marker.args if marker else ["default"], indirect=True, scope="session")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def machine(item):
        return item.callspec.params["cluster"] if "cluster" in item.fixturenames else "default"

    def order(item):
        is_late = [bool(item.get_closest_marker(name)) for name in ("final", "last")]
        return list(MACHINES).index(machine(item)), is_late, item.location[:2]

    wanted = config.getoption("machine") or MACHINES
    config.hook.pytest_deselected(items=[item for item in items if machine(item) not in wanted])
    items[:] = sorted((item for item in items if machine(item) in wanted), key=order)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Keeps the node's logs when a test or a fixture fails, since the next machine's boot deletes them."""
    report = yield
    if report.failed and RUN.exists():
        name = re.sub(r"[^\w.-]+", "-", f"{item.name} {report.when}")
        directory = HOME / "failures" / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}"
        done = subprocess.run([LAB, "logs", directory], capture_output=True, text=True)
        report.sections.append(("The lab's logs", f"{done.stderr}They are in {directory}."))
        (directory / "failure.log").write_text(report.longreprtext)
    return report


@pytest.fixture(scope="session")
def image():
    command = [LAB, "image", PREVIOUS_COMMIT]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.fixture(scope="session")
def cluster(request, image):
    cluster = Cluster(request.param)
    reuse = request.config.getoption("reuse_lab")
    if not reuse:
        # Unlike a `finally`, this leaves the lab up until the logs of a failed boot have been kept.
        request.addfinalizer(lambda: cluster.lab("down"))  # noqa: PT021
    if not (reuse and cluster.is_up_with(image)):
        cluster.boot()
    return cluster


@pytest.fixture(scope="session")
def release(cluster, image):
    release = Release(cluster, image)
    yield release
    release.channel.close()


@pytest.fixture
def agent(cluster, release):
    """The installed agent, on a node without other pods."""
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.install()
    release.agree()
    yield release
    release.close_watches()
    assert "Traceback" not in release.log()
    assert not [s for pod in release.pods() for s in pod["status"].get("containerStatuses", ()) if s["restartCount"]]


@pytest.fixture
def mirror(agent):
    return agent.watch(send_initial_events=True, allow_modified=True, allow_bookmarks=True)

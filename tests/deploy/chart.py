"""Renders the chart, and reads what it renders."""

import json
import re
import shutil
import subprocess
from functools import cache

import pytest
import yaml

from podresources_agent.settings.load import load_settings
from tests.deploy.pins import ROOT

needs_helm = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")

CHART = ROOT / "deploy/helm/podresources-agent"
PROFILES = ["", *sorted(path.stem for path in (CHART / "profiles").iterdir())]
OPTIONS = (
    "podMetadata",
    "draInventory",
    "nodeResourceTopology",
    "kubeletConfigz",
    "resctrl",
    "podMonitor",
    "prometheusRule",
    "dashboard",
    "networkPolicy",
)
EVERYTHING = {option: {"enabled": True} for option in OPTIONS}
EVERYTHING["networkPolicy"]["metricsFrom"] = [{"namespaceSelector": {}}]


def helm(command, profile="", chart=CHART, **values):
    """`profile` can have several names, with spaces between them."""
    files = [f"--values={CHART}/profiles/{name}.yaml" for name in profile.split()]
    version = [] if command.startswith("install") else ["--kube-version=1.25.0"]
    text = json.dumps({"image": {"repository": "registry.invalid/agent"}, **values})
    return _run(("helm", *command.split(), chart, *version, *files, "-f", "-"), text)


@cache
def _run(arguments, text):
    return subprocess.run(arguments, input=text, capture_output=True, text=True)


def rendered(profile="", command="template", **values):
    done = helm(command, profile, **values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def render(profile="", **values):
    """The objects, by kind."""
    return {each["kind"]: each for each in rendered(profile, **values)}


def pod_spec(profile="", **values):
    return render(profile, **values)["DaemonSet"]["spec"]["template"]["spec"]


def mounts(spec):
    """Each mount joined with its volume, by its path in the container."""
    volumes = {volume["name"]: volume.get("hostPath", {}) for volume in spec["volumes"]}
    return {mount["mountPath"]: mount | volumes[mount["name"]] for mount in spec["containers"][0]["volumeMounts"]}


def settings(spec, address="10.0.0.7", below=""):
    """As the daemon reads them, if its container's root is the directory `below`."""
    env = {each["name"]: each.get("value", "") for each in spec["containers"][0]["env"]}
    env = {
        name: re.sub(r"\$\((POD|HOST)_IP\)", address, text).replace("$(NODE_NAME)", "node-a")
        for name, text in env.items()
    }
    return load_settings({}, {name: below + text if text.startswith("/") else text for name, text in env.items()})

"""Reading a scrape, and running promtool."""

import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

ANY_PORT = "127.0.0.1:0"
REPOSITORY = Path(__file__).parents[2]
MANUAL = REPOSITORY / "docs/metrics.md"
RULES = REPOSITORY / "deploy/helm/podresources-agent/files/rules.yaml"

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def promtool(*arguments, text=None):
    result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout + result.stderr


class Scrape:
    def __init__(self, agent):
        status, self.text = agent.http("/metrics")
        assert status == 200
        self.families = [f for f in text_string_to_metric_families(self.text) if f.name.startswith("podresources_")]
        self.samples = [sample for family in self.families for sample in family.samples]

    def by(self, name, *labels):
        """The values of podresources_<name> by these labels, which must tell its series apart."""
        samples = [sample for sample in self.samples if sample.name == f"podresources_{name}"]
        values = {tuple(sample.labels[label] for label in labels): sample.value for sample in samples}
        assert len(values) == len(samples)
        return {key[0] if len(key) == 1 else key: value for key, value in values.items()}

    def value(self, name):
        return self.by(name).get(())

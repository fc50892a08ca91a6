"""Other builds of the Dockerfile. They need no machine."""

import re
import shutil
import subprocess

import pytest

from tests.deploy.pins import PYTHONS
from tests.e2e.cluster import LAB, ROOT


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("pins", ["image-build.txt", "image.txt"])
def test_a_wrong_hash_fails_the_build(tmp_path, pins):
    shutil.copy(ROOT / "Dockerfile", tmp_path)
    file = shutil.copytree(ROOT / "requirements", tmp_path / "requirements") / pins
    first = re.search(r"^\S+==\S+", file.read_text(), re.MULTILINE)[0]
    file.write_text(f"{first} --hash=sha256:{'0' * 64}\n")
    built = run(LAB, "build-image", "localhost/podresources-agent:wrong", "debian", tmp_path)
    assert built.returncode
    assert re.search(rf"DO NOT MATCH THE HASHES.*\n\s*{re.escape(first)}", built.stdout), built.stdout


def test_it_builds_and_runs_on_the_newest_python():
    image = "localhost/podresources-agent:newest"
    built = run(LAB, "build-image", image, "newest")
    assert built.returncode == 0, built.stdout
    container = run("buildah", "from", image).stdout.strip()
    try:
        script = "python --version && podresources-agent demo --duration 5s"
        demo = run("buildah", "run", "--isolation=chroot", container, "sh", "-c", script)
    finally:
        run("buildah", "rm", container)
    assert demo.returncode == 0, demo.stdout
    assert demo.stdout.startswith(f"Python {PYTHONS[-1]}.")
    assert re.search(r"ADDED +ml/train-0 cpus=", demo.stdout), demo.stdout
    assert not re.search("Traceback|Warning", demo.stdout), demo.stdout

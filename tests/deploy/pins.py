"""The pins of the image, which are those that the tests run on. `make image-pins` writes them."""

import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
HEADER = "# Written by `make image-pins`, from dev.txt.\n"


def _needed(requirements, extra=""):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": extra, "python_version": "3.11"}):
            yield canonicalize_name(requirement.name)
            for its_extra in ("", *requirement.extras):
                yield from _needed(requires(requirement.name) or (), its_extra)


def wanted():
    """The text of each file."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    lines = [line for line in (ROOT / "requirements/dev.txt").read_text().splitlines() if "==" in line]
    pins = {canonicalize_name(line.partition("==")[0]): line for line in lines}
    roots = {"image.txt": project["project"]["dependencies"], "image-build.txt": project["build-system"]["requires"]}
    return {
        ROOT / "requirements" / file: HEADER + "".join(f"{pins[name]}\n" for name in sorted(set(_needed(names))))
        for file, names in roots.items()
    }


if __name__ == "__main__":
    for path, text in wanted().items():
        path.write_text(text)

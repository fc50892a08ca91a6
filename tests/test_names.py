"""Each word has one meaning, so no two public classes of the package have the same name."""

import ast
from collections import defaultdict
from pathlib import Path

import podresources_agent

PACKAGE = Path(podresources_agent.__file__).parent


def test_no_two_public_classes_share_a_name():
    modules = defaultdict(list)
    # The classes in api/ are generated, and a model class may mirror the message of its name.
    for path in (path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "api"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                modules[node.name].append(str(path.relative_to(PACKAGE)))
    assert "Pod" in modules
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}

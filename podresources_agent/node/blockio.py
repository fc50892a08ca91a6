"""Block I/O classes, from the file that containerd and CRI-O hand to goresctrl."""

from pathlib import Path

from podresources_agent.node.yaml_documents import read_documents


def read_blockio_classes(path: Path) -> tuple[str, ...]:
    """The sorted names of the classes. Raises OSError or ValueError."""
    # Like goresctrl, take only the first document, and an empty one for no classes.
    document = next(read_documents(path), None)
    if not isinstance(document, dict | None):
        raise ValueError("the top level is not a map")
    names: set[str] = set()
    for key, classes in (document or {}).items():
        # Go matches a field's name in any case. Current runtimes refuse other keys, which also tell of a wrong file.
        if key.lower() != "classes":
            raise ValueError("the top level has a key other than Classes")
        if not isinstance(classes, dict | None):
            raise ValueError("Classes is not a map from names to lists")
        for name, parameters in (classes or {}).items():
            if not isinstance(parameters, list | None):
                raise ValueError(f"class {name[:64]!r} is not a list of parameters")
            names.add(name)
    return tuple(sorted(names))

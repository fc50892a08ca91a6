"""Writes files as kubelet does."""

from pathlib import Path


def put(path: Path, text: str) -> None:
    """Atomically, so that a reader never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}")
    staged.write_text(text)
    staged.rename(path)

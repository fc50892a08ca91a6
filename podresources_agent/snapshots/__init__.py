"""Snapshots: nodes saved in a file, as docs/snapshots.md describes it.

`archive` is the file, and `saved` is what the file has of one node. `state_dir` makes the same of a copy of a state
directory. In `server`, `snapshot` writes a node and `replay` answers calls from one.

Snapshots are read on laptops, so nothing here may need Linux, or look at the machine that it runs on.
"""

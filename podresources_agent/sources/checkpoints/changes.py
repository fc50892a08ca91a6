"""Follows one checkpoint from each version to the next, and converts only the entries of the pods that changed."""

from podresources_agent.model.evidence import apply_changes, changed_keys
from podresources_agent.model.pods import Assignment
from podresources_agent.sources.checkpoints.formats import Document, ManagerFormat, check_names


class ManagerCheckpoint:
    def __init__(self, manager: ManagerFormat) -> None:
        self._manager = manager
        self.document = Document({}, {})
        self.assignments: dict[str, list[Assignment]] = {}

    def update(self, data: bytes) -> set[str]:
        """The UIDs that changed. After a ValueError, the last good content stands."""
        document, old = self._manager.parse(data), self.document.entries
        converted: dict[str, list[Assignment] | None] = dict.fromkeys(changed_keys(old, document.entries))
        for uid, entries in document.entries.items():
            if uid in converted:
                check_names(uid, entries)
                converted[uid] = [self._manager.convert(*entry) for entry in entries]
            else:
                document.entries[uid] = old[uid]  # Its strings are shared with what was converted from it.
        self.document = document
        apply_changes(self.assignments, converted)
        return set(converted)

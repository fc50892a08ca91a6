"""The ways in which the history refuses a question, or fails."""

from podresources_agent.model.causes import CauseType


class BadQuestionError(Exception):
    pass


class UnknownPastError(Exception):
    """The node's state at the time in question is not on record."""


class TooManyRowsError(Exception):
    pass


class HistoryUnavailableError(Exception):
    pass


class StorageError(HistoryUnavailableError):
    def __init__(self, text: str, cause_type: CauseType = CauseType.OTHER, *, is_final: bool = False) -> None:
        """`is_final` says that this file must not be used again."""
        super().__init__(text)
        self.cause_type, self.is_final = cause_type, is_final

"""Defines the two ways in which the simulation of an admission ends early."""


class RejectionError(Exception):
    """The message follows the container or pod name. `is_inherent` means that free amounts are irrelevant."""

    def __init__(self, kubelet_reason: str, message: str, *resources: str, is_inherent: bool = False) -> None:
        super().__init__(message)
        self.kubelet_reason = kubelet_reason
        self.resources = resources
        self.is_inherent = is_inherent


class CannotTellError(Exception):
    pass


class SearchTooLargeError(CannotTellError):
    def __init__(self) -> None:
        super().__init__("the search is too large: the pod's containers can be placed in too many ways")

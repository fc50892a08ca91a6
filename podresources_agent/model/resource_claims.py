"""What the scheduler allocated to the ResourceClaims of this node's pods."""

from collections.abc import Mapping
from typing import NamedTuple

from podresources_agent.model.dra import DraKey


class Allocated(NamedTuple):
    key: DraKey
    # This is the main request, without any subrequest, because pods refer to that name.
    request: str
    has_admin_access: bool = False
    # This pairs each capacity's name, without its domain, with the amount consumed in thousandths. It is sorted.
    consumed: tuple[tuple[str, int], ...] = ()


# The key is namespace/name. A claim that is absent has not been tried yet, and None means that it is unknown.
# A mapping never changes once it is handed out, and stays the same object while no claim changes.
ResourceClaims = Mapping[str, tuple[Allocated, ...] | None]

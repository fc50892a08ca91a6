"""A client of podresources-agent. Replies and events are the messages of `podresources_agent.api.agent_pb2`.

Only the names in `__all__` are public; the modules that define them are not.
"""

from podresources_agent.client.aio import AsyncClient, AsyncInformer
from podresources_agent.client.blocking import Client, Informer
from podresources_agent.errors import (
    AgentError,
    ClusterCause,
    ClusterError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    SavedStateError,
    UnavailableError,
    UnimplementedError,
)

__all__ = [
    "AgentError",
    "AsyncClient",
    "AsyncInformer",
    "Client",
    "ClusterCause",
    "ClusterError",
    "Informer",
    "InvalidArgumentError",
    "NotFoundError",
    "OutOfRangeError",
    "SavedStateError",
    "UnavailableError",
    "UnimplementedError",
]

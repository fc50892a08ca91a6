"""Reaches the agents of a cluster from anywhere, through Kubernetes' own port forwarding.

`discovery` finds each node's agent, and `tunnel` joins gRPC to one port forward. Their requests go through `kube`.

This package runs on laptops, so nothing here may need Linux.
"""

from podresources_agent.cluster.cluster import Cluster
from podresources_agent.cluster.discovery import Agent

__all__ = ["Agent", "Cluster"]

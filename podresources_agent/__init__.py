"""List and Watch for the CPUs, devices and memory that pods hold on a Kubernetes node.

The public Python surface is the names that `podresources_agent.client` exports, and the generated code in
`podresources_agent.api`. Everything else may change in any release.
"""

__version__ = "0.3.0"

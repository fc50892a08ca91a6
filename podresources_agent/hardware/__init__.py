"""The node's physical devices: evidence goes in, and out come the devices and who has which part of them.

Kubelet knows a device only as a resource and a string. The evidence for what that string stands for is, strongest
first: what the plugin handed to the container, sysfs and the driver's files, ResourceSlices and ResourceClaims, and
the form of the ID. Where there is none, the hardware is unknown, and so is every answer that depends on it.
"""

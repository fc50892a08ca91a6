"""Short ways to read a NodeResourceTopology object."""

FINGERPRINT = "nodeTopologyPodsFingerprint"


def attributes(document):
    return {attribute["name"]: attribute["value"] for attribute in document["attributes"]}


def resources(document, zone):
    """Capacity, allocatable and available, by name."""
    return {
        each["name"]: (int(each["capacity"]), int(each["allocatable"]), int(each["available"]))
        for each in document["zones"][zone].get("resources", ())
    }

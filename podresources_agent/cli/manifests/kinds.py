"""Lists the kinds of object whose pods are known, or that are known to have none."""

# The pods of these kinds can be told by their ownerReferences.
CONTROLLERS = ("DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet")
SPEC_PATHS = {
    "Pod": "spec",
    "PodTemplate": "template.spec",
    "CronJob": "spec.jobTemplate.spec.template.spec",
    **dict.fromkeys(CONTROLLERS, "spec.template.spec"),
}
BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")

# These controllers give a pod the containers and resources of its template, and no others.
FAITHFUL_OPERATORS = {
    ("apps.openshift.io", "DeploymentConfig"),
    ("argoproj.io", "Rollout"),
    ("jobset.x-k8s.io", "JobSet"),
    ("keda.sh", "ScaledJob"),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
}

_PODLESS_GROUPS = {
    *("autoscaling", "policy", "k8s.cni.cncf.io", "kueue.x-k8s.io", "networking.istio.io", "route.openshift.io"),
    *(
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
            *("events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
            *("snapshot.storage", "storage"),
        )
    ),
}
_PODLESS_KINDS = {
    "": (
        *("ConfigMap", "Endpoints", "Event", "LimitRange", "Namespace", "Node", "PersistentVolume"),
        *("PersistentVolumeClaim", "ResourceQuota", "Secret", "Service", "ServiceAccount"),
    ),
    "apps": ("ControllerRevision",),
    "cert-manager.io": ("Certificate", "ClusterIssuer", "Issuer"),
    "gateway.networking.k8s.io": ("GRPCRoute", "HTTPRoute", "ReferenceGrant"),
    "monitoring.coreos.com": ("PodMonitor", "PrometheusRule", "ServiceMonitor"),
    "security.openshift.io": ("SecurityContextConstraints",),
    "topology.node.k8s.io": ("NodeResourceTopology",),
}


def runs_no_pods(group: str, kind: str) -> bool:
    return group in _PODLESS_GROUPS or kind in _PODLESS_KINDS.get(group, ())

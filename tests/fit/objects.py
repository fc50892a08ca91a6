"""Kubernetes objects for the manifests of tests."""


def thing(kind, api="v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": "x"}, **fields}


def machine(**domain):
    return thing("VirtualMachineInstance", "kubevirt.io/v1", spec={"domain": {"memory": {"guest": "1Gi"}, **domain}})


def workflow(*templates, **spec):
    return thing("Workflow", "argoproj.io/v1alpha1", spec={"templates": templates, **spec})


def deployment(name, pod, replicas, kind="Deployment"):
    return thing(kind, "apps/v1", spec={"replicas": replicas, "template": {"spec": pod}}) | {"metadata": {"name": name}}

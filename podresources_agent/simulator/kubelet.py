"""Kubelet's pod-resources socket, with its habits: shuffled replies and a rate limit."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from podresources_agent.api import kubelet_v1_pb2 as v1
from podresources_agent.api import kubelet_v1alpha1_pb2 as v1alpha1
from podresources_agent.model.capacity import Allocatable
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import GET, GET_ALLOCATABLE, LIST, LIST_V1ALPHA1
from podresources_agent.model.pods import Claim, Memory, Pod
from podresources_agent.sockets import grpc_target

_CALLS_PER_SECOND = 100
_BURST = 10
# Replies are made on other threads, which must not disturb a test that has seeded the shared generator.
_RANDOM = random.Random()


class StatusError(Exception):
    """Raised by an answer, to fail the call."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


class SimulatedServer:
    """One of kubelet's sockets. Each has a rate limit of its own."""

    def __init__(self, socket: Path) -> None:
        self.socket = socket
        # From the request's bytes to the reply's, by method. Replace one to misbehave.
        self.answers: dict[str, Callable[[bytes], bytes]] = {}
        # The method and monotonic time of each call, if it is given a list to fill.
        self.calls: list[tuple[str, float]] | None = None
        self._server: grpc.Server | None = None
        self._lock = threading.Lock()
        self._tokens, self._refilled_at = float(_BURST), time.monotonic()

    def start(self) -> None:
        if self._server:
            return
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        self._server = grpc.server(ThreadPoolExecutor(8))
        for method, handler in self._handlers().items():
            _, service, name = method.split("/")
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {name: handler})])
        self._server.add_insecure_port(grpc_target(self.socket))
        self._server.start()

    def stop(self) -> None:
        if self._server:
            self._server.stop(0).wait()
            self._server = None

    def _handlers(self) -> dict[str, Any]:
        return {method: grpc.unary_unary_rpc_method_handler(partial(self._handle, method)) for method in self.answers}

    def _handle(self, method: str, request: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            self._admit(method)
            return self.answers[method](request)
        except StatusError as error:
            context.abort(error.code, str(error))

    def _admit(self, method: str) -> None:
        with self._lock:
            now = time.monotonic()
            if self.calls is not None:
                self.calls.append((method, now))
            self._tokens = min(_BURST, self._tokens + (now - self._refilled_at) * _CALLS_PER_SECOND)
            self._refilled_at = now
            if self._tokens < 1:
                raise StatusError(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
            self._tokens -= 1


class SimulatedKubelet(SimulatedServer):
    def __init__(self, socket: Path) -> None:
        super().__init__(socket)
        # Replace this tuple to change the reply; calls come in on other threads.
        self.pods: tuple[Pod, ...] = ()
        self.allocatable = Allocatable()
        self.answers = {
            LIST: lambda request: list_reply(self.pods),
            GET: self._get,
            GET_ALLOCATABLE: self._allocatable,
            LIST_V1ALPHA1: self._list_v1alpha1,
        }

    def _get(self, request: bytes) -> bytes:
        wanted = v1.GetPodResourcesRequest.FromString(request)
        for pod in self.pods:
            if pod.key == (wanted.pod_namespace, wanted.pod_name):
                return v1.GetPodResourcesResponse(pod_resources=_pod(pod)).SerializeToString()
        raise StatusError(
            grpc.StatusCode.UNKNOWN, f"pod {wanted.pod_name} in namespace {wanted.pod_namespace} not found"
        )

    def _allocatable(self, request: bytes) -> bytes:
        return v1.AllocatableResourcesResponse(
            cpu_ids=_shuffled(self.allocatable.cpu_ids),
            devices=_shuffled(_devices(self.allocatable.devices)),
            memory=_shuffled(map(_memory, self.allocatable.memory)),
        ).SerializeToString()

    def _list_v1alpha1(self, request: bytes) -> bytes:
        # The older messages are a subset of the newer ones, field for field.
        reply = v1alpha1.ListPodResourcesResponse.FromString(list_reply(self.pods))
        reply.DiscardUnknownFields()
        return reply.SerializeToString()


def list_reply(pods: Iterable[Pod]) -> bytes:
    return v1.ListPodResourcesResponse(pod_resources=_shuffled(map(_pod, pods))).SerializeToString()


def _shuffled(values: Iterable[Any]) -> list[Any]:
    """Kubelet walks Go maps, whose order differs every time."""
    shuffled = list(values)
    _RANDOM.shuffle(shuffled)
    return shuffled


def _pod(pod: Pod) -> v1.PodResources:
    containers = (
        v1.ContainerResources(
            name=container.name,
            cpu_ids=_shuffled(container.cpu_ids),
            devices=_shuffled(_devices(container.devices)),
            memory=_shuffled(map(_memory, container.memory)),
            dynamic_resources=map(_claim, container.claims),
        )
        for container in pod.containers
    )
    return v1.PodResources(
        name=pod.name,
        namespace=pod.namespace,
        containers=containers,
        cpu_ids=_shuffled(pod.cpu_ids),
        memory=map(_memory, pod.memory),
    )


def _topology(nodes: Iterable[int]) -> v1.TopologyInfo:
    return v1.TopologyInfo(nodes=[v1.NUMANode(ID=node) for node in nodes])


def _devices(devices: Iterable[Device]) -> Iterator[v1.ContainerDevices]:
    for device in devices:
        for node in device.numa_nodes or (None,):
            topology = None if node is None else _topology([node])
            yield v1.ContainerDevices(resource_name=device.resource_name, device_ids=[device.id], topology=topology)


def _memory(memory: Memory) -> v1.ContainerMemory:
    return v1.ContainerMemory(memory_type=memory.type, size=memory.size_bytes, topology=_topology(memory.numa_nodes))


def _claim(claim: Claim) -> v1.DynamicResource:
    cdi_devices = [v1.CDIDevice(name=name) for name in claim.cdi_devices]
    resources = [
        v1.ClaimResource(
            driver_name=device.driver,
            pool_name=device.pool,
            device_name=device.name,
            share_id=device.share_id or None,
            cdi_devices=cdi_devices,
        )
        for device in claim.devices
    ]
    return v1.DynamicResource(
        claim_name=claim.name,
        claim_namespace=claim.namespace,
        claim_resources=_shuffled(resources) or [v1.ClaimResource(cdi_devices=cdi_devices)],
    )

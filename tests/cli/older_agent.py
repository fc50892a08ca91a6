"""A server that answers as release 0.2.0 does, and keeps the requests about the past."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesServicer, add_PodResourcesServicer_to_server


class _Servicer(PodResourcesServicer):
    def __init__(self):
        self.requests = []

    def GetStatus(self, request, context):
        return pb.GetStatusResponse(node_name="old")

    def GetUsage(self, request, context):
        self.requests.append(request)
        if request.by > pb.GetUsageRequest.OWNER:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "by: expected POD, NAMESPACE or OWNER")
        return pb.GetUsageResponse(rows=[pb.UsageRow(namespace="ml", resource_name="cpu", held_seconds=1)])

    def _forgotten(self, request, context):
        self.requests.append(request)
        context.abort(grpc.StatusCode.OUT_OF_RANGE, "that time is older than the history")

    List = GetHolders = GetAllocatableResources = GetTopology = _forgotten

    def Fit(self, request, context):
        if request.HasField("at"):
            self._forgotten(request, context)
        return pb.FitResponse(verdict=pb.FitResponse.ADMITTED)


@contextmanager
def older_agent(socket):
    socket.parent.mkdir(exist_ok=True)
    with ThreadPoolExecutor(1) as threads:
        server, servicer = grpc.server(threads), _Servicer()
        add_PodResourcesServicer_to_server(servicer, server)
        server.add_insecure_port(f"unix:{socket}")
        server.start()
        try:
            yield servicer.requests
        finally:
            server.stop(None).wait()

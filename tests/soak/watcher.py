"""A watcher that records, resumes and starts over as the manual says, and that can be made to stall or vanish."""

import threading
import time

import grpc

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.api.agent_pb2_grpc import PodResourcesStub
from podresources_agent.sockets import CHANNEL_OPTIONS, grpc_target
from tests.soak.history import Stream

# A fixed window, so that a stalled reader really holds the daemon's writes up.
_OPTIONS = (*CHANNEL_OPTIONS, ("grpc.http2.bdp_probe", 0))


class Watcher(threading.Thread):
    def __init__(self, socket, history, **request):
        super().__init__(daemon=True)
        self._socket, self._history, self._request = socket, history, request
        self._call, self._stopped = None, threading.Event()
        self.reading = threading.Event()
        self.reading.set()
        self.stream, self.version = None, 0
        # Of events about pods, the initial ones aside.
        self.count = 0
        self.times_out_of_range = 0
        self.start()

    def vanish(self):
        """Whether there was a call to hang up on."""
        return self._call is not None and self._call.cancel()

    def stop(self):
        self._stopped.set()
        self.vanish()
        self.join()

    def run(self):
        while not self._stopped.wait(0.02):
            with grpc.insecure_channel(grpc_target(self._socket), _OPTIONS) as channel:
                self._follow(PodResourcesStub(channel))

    def _follow(self, stub):
        request = pb.WatchRequest(resource_version=self.version, send_initial_events=not self.version, **self._request)
        call = self._call = stub.Watch(request)
        try:
            for event in call:
                if not self.version and self.stream is None:
                    self.stream = Stream(request, int(dict(call.initial_metadata())["resource-version"]))
                    self._history.streams.append(self.stream)
                self.stream.events.append(event)
                self.stream.received_at.append(time.monotonic())
                self.version = event.resource_version
                self.count += bool(event.uid and event.resource_version)
                self.reading.wait()
        except grpc.RpcError:
            pass
        if self.stream and not call.cancelled():
            self.stream.endings.append((call.code().name, call.details()))
        is_out_of_range = call.code() is grpc.StatusCode.OUT_OF_RANGE
        self.times_out_of_range += is_out_of_range
        if is_out_of_range or not self.version:
            self.stream, self.version = None, 0

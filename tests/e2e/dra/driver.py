"""A DRA driver with one device, so it needs no API server to know what a claim was given. Runs on the node."""

from concurrent.futures import ThreadPoolExecutor

import grpc

NAME = "dra.example.com"
SOCKET = f"/var/lib/kubelet/plugins_registry/{NAME}.sock"

registration, registration_rpc = grpc.protos_and_services("registration.proto")
dra, dra_rpc = grpc.protos_and_services("dra.proto")


class Driver:
    def GetInfo(self, request, context):
        return registration.Info(type="DRAPlugin", name=NAME, endpoint=SOCKET, supported_versions=["v1.DRAPlugin"])

    def NotifyRegistrationStatus(self, request, context):
        return registration.Nothing()

    def NodePrepareResources(self, request, context):
        device = dra.Device(pool="lab", name="accel-0", cdi_ids=["example.com/accel=0"])
        return dra.Results(by_uid={claim.uid: dra.Result(devices=[device]) for claim in request.claims})

    def NodeUnprepareResources(self, request, context):
        return dra.Results(by_uid={claim.uid: dra.Result() for claim in request.claims})


server = grpc.server(ThreadPoolExecutor(2))
registration_rpc.add_RegistrationServicer_to_server(Driver(), server)
dra_rpc.add_DRAPluginServicer_to_server(Driver(), server)
server.add_insecure_port(f"unix:{SOCKET}")
server.start()
server.wait_for_termination()

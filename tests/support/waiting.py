import time

import grpc

# Generous, since it only matters when a test is about to fail.
TIMEOUT = 20


def wait_for(condition, describe=None, timeout=TIMEOUT):
    """The first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {describe() if describe else condition}"
        time.sleep(0.005)
    return result


def error_of(call, *args, **kwargs):
    """The gRPC error that the call ends with, or None."""
    try:
        call(*args, **kwargs)
    except grpc.RpcError as error:
        return error
    return None


def code_of(call, *args, **kwargs):
    error = error_of(call, *args, **kwargs)
    return grpc.StatusCode.OK if error is None else error.code()

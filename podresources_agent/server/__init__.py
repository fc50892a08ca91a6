"""What the daemon serves: gRPC on its socket, and metrics and probes over HTTP."""

"""What the daemon concludes from what it reads. Synchronous, with no I/O, no clock and no gRPC."""

"""Readers of the node's files, one module for each source. One that fails does not stop the others."""

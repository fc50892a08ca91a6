"""Reads the files in /proc that both the daemon and the client need."""

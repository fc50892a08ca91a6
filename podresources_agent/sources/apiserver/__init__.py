"""Parsers of the API server's objects, which tell what the node itself does not know about its pods."""

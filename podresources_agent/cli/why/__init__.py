"""Finds rejections for `why` in the agents and on the API server, and has them explained."""

"""A node made of a real socket and real files, for the demo and the tests. The daemon never knows it is there."""

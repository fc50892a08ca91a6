"""The one loop that reads the node and writes the store."""

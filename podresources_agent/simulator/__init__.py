"""The demo's node, made of a real socket and real files. Its subclasses in tests/support add what only tests need."""

"""The node's past: who held what, and how the node looked.

On the event loop, the recorder turns each commit into records. The keeper's thread owns one SQLite database, in the
state directory or else in memory. It saves those records, and answers every question about the past with SQL.

All times in this package are uptimes, which no step of the node's clock affects. The timeline converts between them
and what the node's clock showed.
"""

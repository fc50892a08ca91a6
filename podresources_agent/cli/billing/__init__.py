"""The bill that `usage` prints.

A bill has one of two sources. The agents answer with a GetUsageResponse each. `prometheus` reads their counters, and
`counters` turns those into the same replies. Then `coverage` judges whether each reply is whole, and `bill` adds them
up. Only `prometheus` and `prometheus_api` do any I/O.
"""

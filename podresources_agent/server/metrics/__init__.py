"""Prometheus metrics. They are read at scrape time, so no series outlives its pod."""

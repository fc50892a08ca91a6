"""The published state: resource versions, the event log and filters."""

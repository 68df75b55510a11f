"""The HTTP API: a blueprint per resource."""

"""The routes under /v1/admin, which only operators may call."""

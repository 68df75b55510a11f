"""From a caller's request to a signed message in the queue."""

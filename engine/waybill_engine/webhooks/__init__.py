"""Sending events to applications over HTTP."""

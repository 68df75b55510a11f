"""Sending domains in DNS: what to publish, checking it as receivers do, and their reports."""

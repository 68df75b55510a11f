"""Accounts' keys, streams and sending domains."""

"""Signing the event chain, exporting and verifying it, and pruning its old events."""

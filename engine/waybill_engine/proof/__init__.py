"""Signatures over the chain, and the recorded changes that it allows."""

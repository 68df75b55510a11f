"""Deciding which mail is sent next, by which node, and within which limits."""

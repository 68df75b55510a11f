"""Suppression lists as files: other providers' dumps, and our own."""

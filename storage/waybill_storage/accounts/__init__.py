"""Accounts and what they own: keys, domains, streams, limits and suppressions."""

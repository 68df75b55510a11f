"""Small Trio helpers that know nothing about mail."""

"""Importing and exporting suppression lists, in our format and those of other providers."""

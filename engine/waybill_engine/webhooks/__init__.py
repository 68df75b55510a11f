"""Telling applications of events, over HTTP."""

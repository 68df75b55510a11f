"""Waiting mail, and the nodes, destinations and holds that decide when it leaves."""

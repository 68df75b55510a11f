"""Operators, and the record of what they did."""

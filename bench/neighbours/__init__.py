"""The parts of the `neighbours` scenario: one client's pressure, and another's mail beside it."""

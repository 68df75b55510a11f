"""SMTP: the protocol without I/O, and the tasks that move its bytes."""

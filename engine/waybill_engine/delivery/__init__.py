"""One attempt to deliver a claimed message, and what its result means."""

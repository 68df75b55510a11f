"""The ways in: HTTP, the command line, and the node that runs them."""

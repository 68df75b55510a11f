"""Finding the hosts that take mail for a domain, and the source address to send from."""

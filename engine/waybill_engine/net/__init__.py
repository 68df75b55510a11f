"""DNS, TCP and TLS, below any mail protocol."""

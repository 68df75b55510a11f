"""Waybill's interfaces (HTTP, SMTP and the command line), and the node that runs them."""

"""The SMTP listeners: one for submission, and one for bounces and other inbound mail."""

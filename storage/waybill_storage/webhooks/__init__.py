"""Webhook endpoints, and the outbox of events to send to them."""

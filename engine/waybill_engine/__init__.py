"""The mail engine: intake, routing, delivery, feedback, webhooks and proof."""

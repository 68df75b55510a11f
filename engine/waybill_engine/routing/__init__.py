"""Where mail for a domain goes, and how it may travel there."""

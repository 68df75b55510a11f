"""The SMTP listeners: submission, and mail that comes back."""

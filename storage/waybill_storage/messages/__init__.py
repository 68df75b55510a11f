"""Reading and counting stored messages."""

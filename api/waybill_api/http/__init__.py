"""The HTTP server, and what all routes share: limits, decoding, errors and paging."""

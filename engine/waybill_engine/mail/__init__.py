"""The format of mail: addresses, headers, MIME and DKIM."""

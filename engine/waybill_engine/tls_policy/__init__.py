"""Deciding which TLS a host must offer: the settings, MTA-STS and DANE."""

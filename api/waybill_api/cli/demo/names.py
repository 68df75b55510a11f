"""The demo's made-up hosts and domains. All are reserved names (RFC 2606)."""

HOSTNAME = "mail.example.com"
NEW_SOURCE_HOSTNAME = "mta2.example.com"
WEBHOOK_HOST = "hooks.example.com"

# What DNS and DMARC reports give as the node's address (RFC 5737). Nothing dials it.
PUBLIC_ADDRESS = "192.0.2.10"

HEALTHY_MX = "mx.calmpost.example"
HEALTHY_DOMAINS = ("calmpost.example", "example.org", "example.net")
THROTTLING_MX = "mx.busymail.example"
THROTTLING_DOMAINS = ("busymail.example", "busymail-pro.example")
GREYLISTING_DOMAIN = "university.example"
SMALL_DOMAINS = (GREYLISTING_DOMAIN, "library.example", "museum.example", "bakery.example")
MISSING_DOMAIN = "nowhere.example"

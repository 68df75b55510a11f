"""The words for what a refusal is about, and for whose fault it is. Settings use them too."""

from enum import StrEnum


class Category(StrEnum):
    # The address is dead.
    MAILBOX_UNKNOWN = "mailbox_unknown"
    DOMAIN_UNKNOWN = "domain_unknown"
    # The recipient cannot take mail at the moment.
    MAILBOX_FULL = "mailbox_full"
    GREYLISTING = "greylisting"
    # The sender: our address, domain or behaviour.
    REPUTATION = "reputation"
    RATE_LIMIT = "rate_limit"
    AUTHENTICATION = "authentication"
    SENDER = "sender"
    POLICY = "policy"
    # The message.
    CONTENT = "content"
    SIZE = "size"
    # The path to the server, or the server itself.
    DNS = "dns"
    CONNECTION = "connection"
    TLS = "tls"
    SYSTEM = "system"
    # The server gave no hint.
    OTHER = "other"


class Scope(StrEnum):
    """Who should wait after a refusal."""

    RECIPIENT = "recipient"
    MESSAGE = "message"
    SENDING_DOMAIN = "sending_domain"
    SOURCE = "source"
    OURSELVES = "ourselves"


DEAD_ADDRESS = (Category.MAILBOX_UNKNOWN, Category.DOMAIN_UNKNOWN)

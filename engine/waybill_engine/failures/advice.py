"""What each category of refusal means, and what its sender can do about it."""

from typing import NamedTuple

from waybill_engine.config.refusals import Category


class Advice(NamedTuple):
    cause: str
    remedy: str  # once the message is settled
    meanwhile: str | None = None  # while it is still retried, if that differs


ADVICE: dict[str, Advice] = {
    Category.MAILBOX_UNKNOWN: Advice(
        "There is no such mailbox.",
        "Check the spelling, or ask the recipient for another address.",
    ),
    Category.DOMAIN_UNKNOWN: Advice(
        "The recipient's domain does not exist or takes no mail.",
        "Check the part after the @.",
    ),
    Category.MAILBOX_FULL: Advice(
        "The recipient's mailbox is full.",
        "Reach them another way, and ask them to make room.",
    ),
    Category.GREYLISTING: Advice(
        "The server makes new senders wait before it takes their mail.",
        "It never stopped asking us to wait. Ask its mail administrator to allow our address.",
        "There is nothing to do.",
    ),
    Category.REPUTATION: Advice(
        "The server distrusts the address or the domain that we send from.",
        "Follow any link in its reply to ask for delisting, and check your complaint rate.",
    ),
    Category.RATE_LIMIT: Advice(
        "The server asks us to send more slowly.",
        "Send less to it at once, or have the operator lower this destination's max_rate.",
        "If this keeps happening, the operator can lower this destination's max_rate.",
    ),
    Category.AUTHENTICATION: Advice(
        "The server could not verify the sender.",
        "Check the domain's DKIM, SPF and DMARC records. The operator can run waybill doctor.",
    ),
    Category.SENDER: Advice(
        "The server refused our host name or return path.",
        "The operator can find the cause with waybill doctor.",
    ),
    Category.POLICY: Advice(
        "The recipient's organisation has a rule against this mail.",
        "Ask its mail administrator to allow the sender.",
    ),
    Category.CONTENT: Advice(
        "The server refused the message's content.",
        "Look at its links and attachments.",
    ),
    Category.SIZE: Advice(
        "The message is too large for the server.",
        "Send a link instead of the attachment.",
    ),
    Category.DNS: Advice(
        "DNS did not tell where the recipient's mail goes.",
        "If other domains fail too, the operator should check the node's resolver.",
    ),
    Category.CONNECTION: Advice(
        "The server could not be reached, or stopped answering.",
        "If other domains fail too, outbound port 25 may be blocked.",
    ),
    Category.TLS: Advice(
        "The server did not offer the encryption that is required.",
        "Its administrator must mend its certificate or its published policy.",
    ),
    Category.SYSTEM: Advice(
        "The server has trouble of its own.",
        "Tell its administrator.",
        "If it lasts, tell its administrator.",
    ),
    Category.OTHER: Advice(
        "The server gave no reason that we recognise.",
        "Read its reply.",
    ),
}

# A fault of this node has a category too, but that category's advice would blame the receiver.
OWN_FAULT = Advice(
    "A fault on our side stopped the attempt.",
    "The operator can find it in the node's log.",
)

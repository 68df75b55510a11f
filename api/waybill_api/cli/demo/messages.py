"""Made-up send requests for each tenant, and the recipients that they go to."""

import random
from datetime import timedelta
from itertools import count

from waybill_api.cli.demo import content, names
from waybill_api.cli.demo.client import Json
from waybill_storage.ids import now, show_time

BOOKSHOP_DOMAIN = "bookshop.example"
NEWSLETTER_DOMAIN = "newsletter.example"
SUSPENDED_DOMAIN = "deals.example"

# Local parts that the simulator knows, and the percentage of mail that each one gets.
SIMULATED = {"reader": 86, "bounce": 3, "defer": 5, "blocked": 2, "late-bounce": 2, "complaint": 2}
# The same for the demo's receiver. A sane sender has under 1% of bounces and 0.1% of complaints.
_RECEIVED = {
    "reader": 98.7,
    "bounce": 0.6,
    "full": 0.1,
    "late-bounce": 0.15,
    "complaint": 0.05,
    "unsubscribe": 0.4,
}
_TEST_KINDS = [
    ("receipt", "Your receipt for order {}", "Thank you. Your order is being packed."),
    ("shipping", "Order {} is on its way", "The courier has it, and will bring it soon."),
    ("password-reset", "Reset your password", "Follow the link to choose a new one."),
    ("newsletter", "New this week, no. {}", "Five books that we could not put down."),
]
_BOOKS = ["An Atlas of Tides", "Bread at Home", "The Night Train", "Small Gardens", "Knots"]

_numbers = count(1001)


def _weighted(shares: dict[str, float] | dict[str, int]) -> str:
    return random.choices(list(shares), list(shares.values()))[0]


def recipient(local_part: str | None = None, domain: str | None = None) -> str:
    """Return an address that is new, and so not suppressed. What is not given is random."""
    if domain is None:
        is_small = local_part is None and random.random() < 0.15
        domain = random.choice(names.SMALL_DOMAINS if is_small else names.HEALTHY_DOMAINS)
    return f"{local_part or _weighted(_RECEIVED)}+{next(_numbers)}@{domain}"


def simulated(local_part: str | None = None) -> Json:
    number = next(_numbers)
    tag, subject, text = random.choice(_TEST_KINDS)
    subject, domain = subject.format(number), random.choice(["example.org", "example.net"])
    message: Json = {
        "from": "Example Shop <orders@example.com>",
        "to": f"{local_part or _weighted(SIMULATED)}+{number}@{domain}",
        "subject": subject,
        "text": text,
        "html": content.page(subject, f"<p>{text}</p>", "Example Shop"),
        "tags": [tag],
        "metadata": {"order": str(number)},
    }
    if tag == "receipt":
        message["attachments"] = [content.receipt_file(number)]
    if tag == "newsletter":
        message["stream"] = "news"
        message["scheduledAt"] = show_time(now() + timedelta(seconds=random.uniform(0, 20)))
    return message


def from_bookshop(to: str) -> Json:
    return random.choice([confirmation, sign_in_code, receipt, offer])(to)


def _bookshop(to: str, tag: str, **fields: object) -> Json:
    sender = f"Example Bookshop <hello@{BOOKSHOP_DOMAIN}>"
    return {"from": sender, "to": to, "tags": [tag], **fields}


def confirmation(to: str) -> Json:
    order = str(next(_numbers))
    return _bookshop(
        to,
        "order",
        template=content.ORDER_TEMPLATE["slug"],
        variables={"order": order, "books": random.sample(_BOOKS, 2)},
        metadata={"order": order},
    )


def sign_in_code(to: str) -> Json:
    return _bookshop(
        to,
        "sign-in",
        stream="sign-in",
        template=content.CODE_TEMPLATE["slug"],
        variables={"code": random.randint(100_000, 999_999), "minutes": 15},
    )


def receipt(to: str) -> Json:
    order = next(_numbers)
    return _bookshop(
        to,
        "receipt",
        subject=f"Your receipt for order {order}",
        text="Thank you. Your receipt is attached.",
        attachments=[content.receipt_file(order)],
        metadata={"order": str(order)},
    )


def offer(to: str) -> Json:
    subject, text = f"New on our shelves: {random.choice(_BOOKS)}", "It is 20% off this week."
    picture = f'<img src="cid:{content.SHELF_PICTURE["cid"]}" alt="A row of books">'
    return _bookshop(
        to,
        "offer",
        stream="offers",
        subject=subject,
        text=text,
        html=content.page(subject, f"{picture}<p>{text}</p>", "Example Bookshop"),
        attachments=[content.SHELF_PICTURE],
    )


def digest(to: str | None = None) -> Json:
    """Most of the newsletter's readers are at the throttling provider."""
    if to is None:
        to = recipient(None, random.choice([*names.THROTTLING_DOMAINS, None]))
    subject, text = "This week in science", "Tides, comets, and why bread rises."
    return {
        "from": f"Example Digest <digest@{NEWSLETTER_DOMAIN}>",
        "to": to,
        "stream": "bulk",
        "subject": subject,
        "text": text + "\n\nUnsubscribe: {{ unsubscribe_url }}",
        "html": content.page(
            subject, f"<p>{text}</p>", '<a href="{{ unsubscribe_url }}">Unsubscribe</a>'
        ),
        "tags": ["digest"],
    }


def deal() -> Json:
    return {
        "from": f"Example Deals <offers@{SUSPENDED_DOMAIN}>",
        "to": recipient("reader"),
        "subject": "Last chance: everything must go",
        "text": "Only today, and again tomorrow.",
    }

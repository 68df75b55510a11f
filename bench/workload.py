"""The mail that every system is given: one 10 KB message, for many recipients."""

import textwrap
from collections.abc import Mapping
from email.message import EmailMessage
from html import escape

SENDER_DOMAIN = "shop.example.com"
SENDER = f"orders@{SENDER_DOMAIN}"
FROM = f"Harbour Books <{SENDER}>"
SUBJECT = "Your order 48213 is on its way"

DOMAINS = tuple(f"inbox{number}.example" for number in range(10))
SAMPLE_DOMAIN = "sample.example"

# How many messages go to each recipient domain.
Shares = Mapping[str, int]

_OPENING = (
    "Thank you for your order. We packed it this morning, and the courier collected it a little "
    "after noon. It should reach you on Thursday or Friday; if nobody is in, they’ll leave it "
    "with a neighbour or try again the next working day.",
    "Here is what’s in the parcel. Your card has been charged for these books only, and anything "
    "that is still on order will follow at no extra cost as soon as the publisher sends it.",
)
_BOOKS = (
    ("A Field Guide to Estuaries", "18.99", "Mudflats, saltmarsh and the birds that winter there."),
    ("The Night Mail", "9.99", "A history of the travelling post office, told by its sorters."),
    ("Bread for Beginners", "14.50", "Forty loaves, from a plain tin to a three-day sourdough."),
    ("Letters from Tromsø", "12.00", "Two sisters write to each other through one polar night."),
    ("Small Gardens", "22.00", "Planting plans for yards, balconies and shaded corners."),
    ("The Café on Dock Street", "8.99", "A novel of a port town and the people passing through."),
    ("Knots and Splices", "7.25", "Step-by-step drawings, on paper that survives a wetting."),
    ("An Atlas of Lighthouses", "30.00", "Ninety towers, each with its chart and its keepers."),
    ("Walking the Old Canals", "11.99", "Twenty day walks that start and end at a station."),
)
_CLOSING = (
    "If a book arrives damaged, or isn’t what you hoped for, you have thirty days to send it back. "
    "Print a label from your account, drop the parcel at any post office, and we will refund you "
    "on the day that it reaches us. There is no need to tell us first.",
    "Our autumn evenings start again next month, with readings on the first Tuesday and the book "
    "club on the last. Seats are free but the shop is small, so please reserve one. Customers who "
    "live further away can listen to the recordings, which we put up the following morning.",
    "You are receiving this message because you placed an order with Harbour Books. Questions are "
    "welcome: reply to it and one of us will answer, usually within a few hours on a weekday.",
)

_FONT = "font-family:Georgia,'Times New Roman',serif;font-size:16px;line-height:24px;color:#1f2933"


def _link(title: str) -> str:
    return f"https://{SENDER_DOMAIN}/books/{title.lower().replace(' ', '-')}?order=48213"


def _text() -> str:
    books = [f"{title}, £{price}\n{blurb}\n{_link(title)}" for title, price, blurb in _BOOKS]
    paragraphs = [*map(textwrap.fill, _OPENING), *books, *map(textwrap.fill, _CLOSING)]
    return "\n\n".join(paragraphs) + "\n"


def _html() -> str:
    def paragraph(text: str) -> str:
        return f'<tr><td colspan="2" style="padding:12px 24px;{_FONT}">{escape(text)}</td></tr>'

    def book(title: str, price: str, blurb: str) -> str:
        return (
            f'<tr>\n  <td style="padding:8px 24px;{_FONT}">\n'
            f'    <a href="{_link(title)}" style="color:#0b5394">{escape(title)}</a><br>\n'
            f'    <span style="font-size:14px;color:#616e7c">{escape(blurb)}</span>\n  </td>\n'
            f'  <td align="right" valign="top" style="padding:8px 24px">£{price}</td>\n</tr>'
        )

    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{SUBJECT}</title>\n</head>",
        '<body style="margin:0;padding:24px 0;background:#f5f7fa">',
        '<table role="presentation" align="center" width="600" style="background:#ffffff">',
        *map(paragraph, _OPENING),
        *(book(*details) for details in _BOOKS),
        *map(paragraph, _CLOSING),
        "</table>\n</body>\n</html>\n",
    ]
    return "\n".join(lines)


TEXT = _text()
HTML = _html()
LARGE_HTML = HTML * 14  # which makes a message of 100 KB


def spread(messages: int) -> Shares:
    """Divide messages evenly among the domains."""
    numbers = range(messages)
    return {
        domain: len(numbers[at :: len(DOMAINS)]) for at, domain in enumerate(DOMAINS[:messages])
    }


def recipients(shares: Shares) -> list[str]:
    """Distinct addresses, with the domains taking turns."""
    return [
        f"{number}reader@{domain}"
        for number in range(max(shares.values()))
        for domain, share in shares.items()
        if number < share
    ]


def composed(domain: str, html: str = HTML) -> bytes:
    """The message as an SMTP client would submit it, with LF line ends."""
    message = EmailMessage()
    message["From"] = FROM
    message["To"] = f"reader@{domain}"
    message["Subject"] = SUBJECT
    message["Date"] = "Mon, 06 Oct 2025 12:20:00 +0000"
    message["Message-ID"] = f"<48213.{domain}@{SENDER_DOMAIN}>"
    message.set_content(TEXT, cte="quoted-printable")
    message.add_alternative(html, subtype="html", cte="quoted-printable")
    return message.as_bytes()

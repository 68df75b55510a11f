"""The templates, pages and pictures of the demo's mail."""

import struct
import zlib
from base64 import b64encode

from waybill_api.cli.demo.client import Json


def page(heading: str, body: str, footer: str) -> str:
    return (
        '<div style="font: 16px/1.5 sans-serif; max-width: 32em; margin: 2em">\n'
        f'<h2 style="color: #1f5fbf">{heading}</h2>\n{body}\n'
        f'<p style="color: #666">{footer}</p>\n</div>'
    )


def receipt_file(order: int) -> Json:
    content = b64encode(f"order,total\n{order},24.00\n".encode()).decode()
    return {"filename": f"receipt-{order}.csv", "content": content}


def _shelf_png() -> bytes:
    """Draw a row of books, each with a colour and a height."""
    books = [("1f5fbf", 56), ("d9822b", 44), ("2e8b57", 60), ("b03a48", 50), ("6b4fa0", 40)] * 2
    height, book_width = 64, 16
    pixels = b""
    for level in range(height, 0, -1):
        row = "".join((colour if level <= top else "ffffff") * book_width for colour, top in books)
        pixels += b"\0" + bytes.fromhex(row)  # each row starts with its filter: none
    header = struct.pack(">IIBBBBB", len(books) * book_width, height, 8, 2, 0, 0, 0)  # 8-bit RGB
    png = b"\x89PNG\r\n\x1a\n"
    for kind, data in (b"IHDR", header), (b"IDAT", zlib.compress(pixels)), (b"IEND", b""):
        png += len(data).to_bytes(4, "big") + kind + data
        png += zlib.crc32(kind + data).to_bytes(4, "big")
    return png


SHELF_PICTURE: Json = {
    "filename": "shelf.png",
    "contentType": "image/png",
    "disposition": "inline",
    "cid": "shelf",
    "content": b64encode(_shelf_png()).decode(),
}

ORDER_TEMPLATE: Json = {
    "slug": "order-confirmation",
    "name": "Order confirmation",
    "subject": "Order {{ order }}",
    "text": "Thank you for order {{ order }}: {{ books | join: ', ' }}.",
    "variables": [{"name": "order"}, {"name": "books"}, {"name": "note", "required": False}],
}
ORDER_TEMPLATE_CHANGE: Json = {
    "subject": "Your order {{ order }} is confirmed",
    "html": page(
        "Thank you for order {{ order }}",
        "<ul>{% for book in books %}<li>{{ book }}</li>{% endfor %}</ul>\n"
        "{% if note %}<p>{{ note }}</p>{% endif %}",
        "Example Bookshop",
    ),
}
CODE_TEMPLATE: Json = {
    "slug": "sign-in-code",
    "name": "Sign-in code",
    "subject": "Your sign-in code",
    "text": "Your code is {{ code }}. It works for {{ minutes }} minutes.",
    "html": page(
        "{{ code }}", "<p>This code works for {{ minutes }} minutes.</p>", "Example Bookshop"
    ),
    "variables": [{"name": "code"}, {"name": "minutes"}],
}

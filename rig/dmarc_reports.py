"""Made-up DMARC aggregate reports."""

from base64 import encodebytes

MARCH_2_2026 = 1_772_409_600


def record(
    ip: str,
    count: int,
    header_from: str,
    *,
    selector: str | None = None,
    spf: bool = True,
    disposition: str = "none",
) -> str:
    signature = (
        f"<domain>{header_from}</domain><selector>{selector}</selector><result>pass</result>"
    )
    return f"""
    <record>
      <row>
        <source_ip>{ip}</source_ip><count>{count}</count>
        <policy_evaluated>
          <disposition>{disposition}</disposition>
          <dkim>{"pass" if selector else "fail"}</dkim><spf>{"pass" if spf else "fail"}</spf>
        </policy_evaluated>
      </row>
      <identifiers><header_from>{header_from}</header_from></identifiers>
      <auth_results>{f"<dkim>{signature}</dkim>" if selector else ""}</auth_results>
    </record>"""


def report(domain: str, *records: str, id: str = "1", begin: int = MARCH_2_2026) -> bytes:
    return f"""<?xml version="1.0" encoding="UTF-8"?>
    <feedback>
      <report_metadata>
        <org_name>A receiver</org_name><email>reports@example.net</email>
        <report_id>{id}</report_id>
        <date_range><begin>{begin}</begin><end>{begin + 86_400}</end></date_range>
      </report_metadata>
      <policy_published><domain>{domain}</domain><p>none</p></policy_published>
      {"".join(records)}
    </feedback>""".encode()


def mail_with(file: bytes, media_type: str = "application/xml") -> bytes:
    head = (
        "From: reports@example.net\nContent-Type: multipart/mixed; boundary=b\n\n"
        "--b\n\nThis is a report.\n"
        f"--b\nContent-Type: {media_type}\nContent-Transfer-Encoding: base64\n\n"
    )
    return (head.encode() + encodebytes(file) + b"--b--\n").replace(b"\n", b"\r\n")

"""What receivers mail to the node's inbound listener: bounces, complaints and DMARC reports."""

import gzip
import random
import smtplib
from datetime import timedelta
from email.message import EmailMessage
from email.policy import SMTP

import trio

from waybill_api.cli.demo import names
from waybill_storage.ids import now

_REPORT = """\
From: MAILER-DAEMON@{host}
Content-Type: multipart/report; report-type={kind}; boundary=part

--part

This report is made up.
--part
Content-Type: message/{kind}

{fields}

--part--
"""
_FAILURE = """\
Reporting-MTA: dns; {host}

Final-Recipient: rfc822; {recipient}
Action: failed
Status: 5.1.1
Diagnostic-Code: smtp; 550 5.1.1 This mailbox no longer exists"""
_AGGREGATE = """<?xml version="1.0" encoding="UTF-8"?>
<feedback>
  <report_metadata>
    <org_name>{reporter}</org_name><email>dmarc@{reporter}</email><report_id>{begin}</report_id>
    <date_range><begin>{begin}</begin><end>{end}</end></date_range>
  </report_metadata>
  <policy_published><domain>{domain}</domain><p>none</p></policy_published>
  {rows}
</feedback>"""
_ROW = """<record>
  <row>
    <source_ip>{ip}</source_ip><count>{count}</count>
    <policy_evaluated>
      <disposition>none</disposition><dkim>{dkim}</dkim><spf>{spf}</spf>
    </policy_evaluated>
  </row>
  <identifiers><header_from>{domain}</header_from></identifiers>
  <auth_results>
    <dkim><domain>{domain}</domain><selector>{selector}</selector><result>{dkim}</result></dkim>
  </auth_results>
</record>"""
# The address, the most messages in a day, and the results of DKIM and SPF.
_SENDERS = (
    (names.PUBLIC_ADDRESS, 1800, "pass", "pass"),
    ("198.51.100.25", 70, "pass", "fail"),  # a forwarder keeps the signature, but breaks SPF
    ("203.0.113.77", 40, "fail", "fail"),
    ("2001:db8::bad", 8, "fail", "fail"),
)


def late_bounce(recipient: str) -> bytes:
    return _report("delivery-status", _FAILURE.format(host=names.HEALTHY_MX, recipient=recipient))


def complaint() -> bytes:
    return _report("feedback-report", "Feedback-Type: abuse\nUser-Agent: demo\nVersion: 1")


def _report(kind: str, fields: str) -> bytes:
    text = _REPORT.format(host=names.HEALTHY_MX, kind=kind, fields=fields)
    return text.replace("\n", "\r\n").encode()


def dmarc_report(domain: str, selector: str, days_ago: int) -> bytes:
    day = now().replace(hour=0, minute=0, second=0) - timedelta(days=days_ago)
    begin, reporter = int(day.timestamp()), names.HEALTHY_DOMAINS[0]
    rows = ""
    for ip, most, dkim, spf in _SENDERS:
        count = random.randint(most // 2, most)
        rows += _ROW.format(
            ip=ip, count=count, dkim=dkim, spf=spf, domain=domain, selector=selector
        )
    xml = _AGGREGATE.format(
        reporter=reporter, begin=begin, end=begin + 86_399, domain=domain, rows=rows
    )
    mail = EmailMessage(SMTP)
    mail["From"], mail["Subject"] = f"dmarc@{reporter}", f"Report Domain: {domain}"
    mail.set_content(gzip.compress(xml.encode()), "application", "gzip", filename="report.xml.gz")
    return bytes(mail)


async def mail_to_node(port: int, recipient: str, *mails: bytes) -> None:
    """Raise `OSError` if the listener is closed or refuses. Cancellation abandons the thread."""

    def send() -> None:
        # Without a name of its own, smtplib would ask the system's resolver for one.
        with smtplib.SMTP("127.0.0.1", port, names.HEALTHY_MX, timeout=30) as client:
            for mail in mails:
                client.sendmail("", recipient, mail)

    await trio.to_thread.run_sync(send, abandon_on_cancel=True)

"""Parsing bounces and complaints. Any input gives a result, in bounded time."""

import re
from typing import Literal, NamedTuple

from waybill_engine.config.refusals import Category
from waybill_engine.failures.classify import Classifier, Diagnosis, stage_in
from waybill_engine.feedback import phrases
from waybill_engine.feedback.parse_mime import Fields, ParsedPart, fields_in, parts_of
from waybill_engine.mail.parse import decoded_field
from waybill_engine.mail.verp import LENGTH
from waybill_engine.smtp.replies import MAX_TEXT_LENGTH, enhanced_code

MAX_TOKENS = 20
MAX_BLOCKS = 1000
MAX_NOTICE_LENGTH = 16_000
MAX_REASON_LENGTH = 4000
MAX_NAME_LENGTH = 255

_TOKEN = rf"(?<![a-z0-9])([a-z2-7]{{{LENGTH}}})(?![a-z0-9])"
_TOKENS = [re.compile(rf"x-waybill-ref\W{{1,20}}{_TOKEN}"), re.compile(rf"{_TOKEN}(?:@|%40|=)")]
_CODE = re.compile(r"(?:^|(?<=[\s;:(\['\"]))([45][0-7]\d)(?=[\s:,-]|$)(?! (?:sec|min|byte))")
_LABEL = re.compile(r"^[\w-]{1,30} ?; ?")  # the "smtp;" or "dns;" before a value
_ACTION = re.compile(r"^action ?: ?[a-z]", re.IGNORECASE | re.MULTILINE)
_QUOTED = re.compile(r"^ {0,8}>.*", re.MULTILINE)
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_STATUS_TYPES = ("message/delivery-status", "message/global-delivery-status")
_RECIPIENTS = ("original-recipient", "final-recipient")


class FeedbackReport(NamedTuple):
    kind: Literal["failure", "complaint"]
    format: Literal["dsn", "arf", "text"]
    diagnosis: Diagnosis | None = None  # of a failure
    permanent: bool = False  # a refusal, as opposed to a relay that gave up retrying
    status: str | None = None  # RFC 3463
    code: int | None = None
    diagnostic: str | None = None
    reporter: str | None = None

    @property
    def category(self) -> Category | None:
        return self.diagnosis.category if self.diagnosis else None


class _Failure(NamedTuple):
    """What a report says about a failure, before any rule is applied."""

    format: Literal["dsn", "text"]
    text: str
    status: str | None = None
    context: str = ""  # the rest of what it says about this recipient
    reporter: str | None = None


class ReturnedMail(NamedTuple):
    report: FeedbackReport | None  # None for anything else, such as a delay notice or an auto-reply
    tokens: list[str]  # whatever in it is shaped like one of ours


def read_returned(
    raw: bytes,
    recipient: str | None = None,
    classifier: Classifier | None = None,
    provider: str | None = None,
) -> ReturnedMail:
    parts = parts_of(raw)
    found = _report(parts, (recipient or "").lower())
    if isinstance(found, _Failure):
        found = _diagnosed(found, classifier or Classifier(), provider)
    return ReturnedMail(found, _tokens(parts))


def _tokens(parts: list[ParsedPart]) -> list[str]:
    """Return possible tokens: first those in X-Waybill-Ref, then those in addresses."""
    lines = []
    for part in parts:
        if reference := part.fields.get("x-waybill-ref"):
            lines.append(f"x-waybill-ref: {decoded_field(reference[:300])}")
        lines += [*part.fields.values(), part.text]
    # An original pasted into a notice keeps the soft line breaks of an encoding it has lost.
    text = "\n".join(lines).lower().replace("=\n", "")
    found = dict.fromkeys(token for pattern in _TOKENS for token in pattern.findall(text))
    return list(found)[:MAX_TOKENS]


def _report(parts: list[ParsedPart], recipient: str) -> FeedbackReport | _Failure | None:
    own = [part for part in parts if not part.enclosed]
    header = parts[0].fields
    subject = decoded_field(header.get("subject", "")[:500])
    for part in own:
        if part.type == "message/feedback-report":
            return _arf(fields_in(part.text))
        if part.type.endswith("disposition-notification"):
            return None
    notice = _notice(own)
    status = "\n\n".join(part.text for part in own if part.type in _STATUS_TYPES)
    # A person's forwarded bounce can have its parts inline, but is not itself a multipart/report.
    forwarded = phrases.REPLY.search(subject) and parts[0].type != "multipart/report"
    if not forwarded and (blocks := _blocks(status)):
        return _dsn(status, blocks, notice, recipient)
    if _is_complaint(parts, subject, notice):
        return FeedbackReport("complaint", "text")
    if not _from_a_mail_system(header, subject):
        return None
    if _ACTION.search(notice) and (blocks := _blocks(notice)):
        return _dsn(notice, blocks, notice, recipient)
    if not _tells_of_failure(header, subject, notice):
        return None
    return _Failure("text", _passage(notice, recipient))


def _notice(own: list[ParsedPart]) -> str:
    """Return the human-readable text of a report, without the message that it quotes."""
    readable = ("text/plain", "text/html", "multipart/report", "multipart/mixed")
    text = next((p.text for p in own if p.type in readable and p.text.strip()), "")
    return _QUOTED.sub("", phrases.ORIGINAL.split(text[:MAX_NOTICE_LENGTH], maxsplit=1)[0])


def _arf(fields: Fields) -> FeedbackReport | None:
    """Parse an ARF report (RFC 5965). Only the types abuse and fraud count as complaints."""
    if not fields.get("feedback-type", "").lower().startswith(("abuse", "fraud")):
        return None
    reporter = _LABEL.sub("", fields.get("reporting-mta", "")) or fields.get("user-agent", "")
    return FeedbackReport("complaint", "arf", reporter=_storable(reporter, MAX_NAME_LENGTH))


def _is_complaint(parts: list[ParsedPart], subject: str, notice: str) -> bool:
    """Recognise a complaint that is not ARF, such as an original attached under a fixed subject."""
    if phrases.ROBOT.search(parts[0].fields.get("from", "")) and phrases.COMPLAINT.search(notice):
        return True
    return bool(phrases.COMPLAINT_SUBJECT.search(subject)) and any(p.enclosed for p in parts)


def _from_a_mail_system(header: Fields, subject: str) -> bool:
    author = header.get("from", "")
    if phrases.AUTO_REPLY.search(subject):
        return False
    if "x-failed-recipients" in header or (author and phrases.DAEMON.search(author)):
        return True
    if phrases.REPLY.search(subject):
        return False
    if not author or phrases.POSTMASTER.search(author):
        return True
    if phrases.ROBOT.search(author) and "in-reply-to" not in header:
        return "auto-replied" not in header.get("auto-submitted", "").lower()
    return False


def _tells_of_failure(header: Fields, subject: str, notice: str) -> bool:
    if phrases.DELAY_SUBJECT.search(subject) or phrases.SUCCESS_SUBJECT.search(subject):
        return False
    if "x-failed-recipients" in header:
        return True
    if phrases.DELAY.search(" ".join(notice.split())):
        return False
    return bool(phrases.FAILURE_SUBJECT.search(subject) or phrases.FAILURE.search(notice))


def _blocks(status: str) -> list[Fields]:
    """Split a DSN into its recipient blocks (RFC 3464).

    Where blank lines are missing, a repeated field begins a new block.
    """
    blocks: list[Fields] = []
    for paragraph in status.split("\n\n", MAX_BLOCKS)[:MAX_BLOCKS]:
        block: Fields = {}
        blocks.append(block)
        for field in re.split(r"\n(?=[\w-]{1,80} ?:)", paragraph, maxsplit=MAX_BLOCKS):
            for name, value in fields_in(field).items():
                if name in block and name in (*_RECIPIENTS, "action"):
                    blocks.append(block := {})
                block.setdefault(name, value)
        if len(blocks) > MAX_BLOCKS:
            break
    return [block for block in blocks if block.keys() & {"action", "status"}]


def _dsn(status: str, blocks: list[Fields], notice: str, recipient: str) -> _Failure | None:
    """Return the failure that a DSN reports for the recipient, if any.

    If no block names the recipient, the mail was forwarded and any block may be about it.
    """
    named = [block for block in blocks if recipient and recipient in _addresses(block)]
    if (block := next(filter(_has_failed, named or blocks), None)) is None:
        return None
    diagnostic = _LABEL.sub("", block.get("diagnostic-code", ""))
    passage = _passage(notice, _addresses(block)[-1])
    code = enhanced_code(block.get("status", ""))
    reporter = _LABEL.sub("", fields_in(status).get("reporting-mta", ""))
    return _Failure("dsn", diagnostic or passage, code, passage, reporter)


def _addresses(block: Fields) -> list[str]:
    return [_LABEL.sub("", block.get(name, "")).strip("<> ").lower() for name in _RECIPIENTS]


def _has_failed(block: Fields) -> bool:
    if action := block.get("action"):
        return action.lower().startswith(("fail", "expired"))
    return block.get("status", "").startswith("5")


def _passage(notice: str, recipient: str) -> str:
    """Return the part of a notice that is about this recipient, or else all of it."""
    entries = re.split(r"\n(?=[ \t]{0,8}<?[^\s<>@]{1,64}@[\w.-]{1,255}>?(?::|[ \t]*+\n))", notice)
    ours = [e for e in entries[1:] if re.match(rf"\s*<?{re.escape(recipient)}[>:\s]", e.lower())]
    text = "\n".join(ours) if recipient and ours else notice
    return " ".join(phrases.BOILERPLATE.sub("", text).split())


def _diagnosed(failure: _Failure, classifier: Classifier, provider: str | None) -> FeedbackReport:
    form, text, stated, context, reporter = failure
    text, context = phrases.WRAPPER.sub("", text[:MAX_REASON_LENGTH]), context[:MAX_REASON_LENGTH]
    # The remote server's own code says more than the vague one that a relay puts around it.
    quoted = enhanced_code(text)
    status = quoted if quoted and (not stated or stated[2:] in ("0.0", "1.0")) else stated
    code = int(found[1]) if (found := _CODE.search(text)) else None
    stage = stage_in(f"{text} {context}")
    diagnosis = classifier.diagnose_text(text, code, stage, provider, status)
    if diagnosis.is_a_guess and context:
        diagnosis = classifier.diagnose_text(context, code, stage, provider, status)
    classes = {str(said)[0] for said in (stated, status, code) if said}
    if "4" in classes or status == "5.4.7" or (code is None and phrases.GAVE_UP.search(text)):
        permanent = False
    else:
        # Words that no rule knows, with no code, are not evidence that anyone refused.
        permanent = "5" in classes or diagnosis.category is not Category.OTHER
    diagnostic, name = _storable(text, MAX_TEXT_LENGTH), _storable(reporter or "", MAX_NAME_LENGTH)
    return FeedbackReport("failure", form, diagnosis, permanent, status, code, diagnostic, name)


def _storable(text: str, max_length: int) -> str | None:
    return _UNSTORABLE.sub("\ufffd", text[:max_length]) or None

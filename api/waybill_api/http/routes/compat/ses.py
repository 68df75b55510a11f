"""Amazon SES's routes for sending mail, in its versions 1 and 2."""

from functools import partial
from typing import Any
from xml.sax.saxutils import escape

import msgspec

from waybill_api.http.calls import Call
from waybill_api.http.decoding import decode_json
from waybill_api.http.errors import JsonReply, retry_fields, status_of
from waybill_api.http.resource import Resource
from waybill_api.http.routes.compat import sending
from waybill_api.http.routes.compat.ses_requests import SesAttachment, SesForm, SesSend
from waybill_api.http.routes.emails import draft_from_raw
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake.attachments import from_base64
from waybill_engine.intake.control_fields import Instructions, not_offered
from waybill_engine.intake.from_json import envelope_of
from waybill_engine.intake.request import SendRequest

_NAMESPACE = "http://ses.amazonaws.com/doc/2010-12-01/"
_NAMES = {
    "from": "FromEmailAddress",
    "to": "ToAddresses",
    "cc": "CcAddresses",
    "bcc": "BccAddresses",
    "replyTo": "ReplyToAddresses",
    "stream": "ConfigurationSetName",
    "metadata": "Tags",
}
# The status and code in version 2, then in version 1.
_BAD_REQUEST = (400, "BadRequestException"), (400, "InvalidParameterValue")
_BAD_SIGNATURE = (403, "InvalidSignatureException"), (403, "SignatureDoesNotMatch")
_THROTTLED = (429, "TooManyRequestsException"), (400, "Throttling")
_ERRORS = {
    ErrorType.UNAUTHORIZED: ((403, "UnrecognizedClientException"), (403, "InvalidClientTokenId")),
    ErrorType.FORBIDDEN: ((403, "AccessDeniedException"), (403, "AccessDenied")),
    ErrorType.DOMAIN_NOT_VERIFIED: ((400, "MessageRejected"),) * 2,
    ErrorType.UNKNOWN_STREAM: ((404, "NotFoundException"), (400, "ConfigurationSetDoesNotExist")),
    ErrorType.UNKNOWN_TEMPLATE: ((404, "NotFoundException"),) * 2,
    ErrorType.RATE_LIMITED: _THROTTLED,
    ErrorType.DAILY_LIMIT_REACHED: _THROTTLED,
    ErrorType.INTERNAL: ((500, "InternalFailure"),) * 2,
    ErrorType.UNAVAILABLE: ((503, "ServiceUnavailable"),) * 2,
}


def _code(refusal: Refusal, place: int) -> tuple[int, str]:
    if refusal.facts.get("signature"):
        return _BAD_SIGNATURE[place]
    status, code = _ERRORS.get(refusal.type, _BAD_REQUEST)[place]
    return 413 if status_of(refusal) == 413 else status, code


def _json_error(refusal: Refusal) -> JsonReply:
    status, code = _code(refusal, 0)
    body = msgspec.json.encode({"message": sending.renamed(refusal, _NAMES)[1]})
    return JsonReply(status, body, [("x-amzn-ErrorType", code), *retry_fields(refusal)])


def _xml_error(refusal: Refusal) -> JsonReply:
    status, code = _code(refusal, 1)
    words = sending.renamed(refusal, _NAMES | {"from": "Source"})[1]
    message = escape("".join(each if each.isprintable() else "?" for each in words))
    whose = "Sender" if status < 500 else "Receiver"
    error = f"<Error><Type>{whose}</Type><Code>{code}</Code><Message>{message}</Message></Error>"
    return _xml(status, "ErrorResponse", error)._replace(headers=retry_fields(refusal))


def _xml(status: int, root: str, content: str) -> JsonReply:
    body = f'<{root} xmlns="{_NAMESPACE}">{content}</{root}>'
    return JsonReply(status, body.encode(), media="text/xml")


resource = Resource("ses", errors=_json_error)
form_resource = Resource("ses_v1", errors=_xml_error)


@resource.route("POST /compat/ses/v2/email/outbound-emails", "emails:send", tied=True, signed=True)
async def send_json(call: Call, body: SesSend) -> dict[str, str]:
    """Send a message, as the clients of SES version 2 do."""
    return {"MessageId": await _send(call, body)}


@form_resource.route("POST /compat/ses", "emails:send", tied=True, signed=True)
async def send_form(call: Call, body: SesForm) -> JsonReply:
    """Send a message, as the clients of SES version 1 do."""
    id, action = await _send(call, body.as_version_2()), body.action
    result = f"<{action}Result><MessageId>{id}</MessageId></{action}Result>"
    request = f"<ResponseMetadata><RequestId>{id}</RequestId></ResponseMetadata>"
    return _xml(200, f"{action}Response", result + request)


@form_resource.route("POST /compat/ses/", "emails:send", tied=True, signed=True)
async def send_form_with_slash(call: Call, body: SesForm) -> JsonReply:
    """The same, at the path that some clients make of the endpoint."""
    return await send_form(call, body)


async def _send(call: Call, send: SesSend) -> str:
    content, people = send.content, send.destination
    if sum(map(bool, (content.simple, content.raw, content.template))) != 1:
        raise invalid("Content", "must be one of a simple message, a raw one and a template")
    if raw := content.raw:
        if send.reply_to_addresses:
            raise not_offered("ReplyToAddresses", "them for a raw message; write a Reply-To field")
        given = Instructions(send.configuration_set_name, metadata=_tags(send))
        to = [*people.to_addresses, *people.cc_addresses, *people.bcc_addresses]
        data = await sending.translated(call, partial(_decoded, raw.data))
        draft = await draft_from_raw(call, data, to, send.from_email_address or "", given)
        if send.from_email_address and envelope_of([send.from_email_address]) != [draft.sender]:
            raise invalid("from", "must be the address in the message's own From field")
    else:
        request = await sending.translated(call, partial(_request, send))
        is_blind = not (people.to_addresses or people.cc_addresses)
        drafter = sending.drafter_for(call, 1)
        draft = await drafter.draft(request, call.body_size, to_may_be_bcc=is_blind)
    return (await sending.accept(call, [draft]))[0]


def _decoded(text: str) -> bytes:
    try:
        return from_base64(text)
    except ValueError:
        raise invalid("Raw.Data", "is not base64") from None


def _tags(send: SesSend) -> dict[str, str]:
    return {tag.name: tag.value for tag in send.email_tags}


def _request(send: SesSend) -> SendRequest:
    people, simple, template = send.destination, send.content.simple, send.content.template
    parts = simple or template
    assert parts is not None
    fields: dict[str, Any] = {"from": send.from_email_address}
    if simple:
        fields["subject"] = simple.subject.data
        fields |= {
            kind: part.data for kind in ("text", "html") if (part := getattr(simple.body, kind))
        }
    elif template:
        fields["template"] = template.template_name
        fields["variables"] = decode_json(template.template_data.encode(), dict[str, Any])
    return sending.send_request(
        {pair.name: pair.value for pair in parts.headers},
        **fields,
        to=people.to_addresses or people.cc_addresses or people.bcc_addresses[:1],
        cc=people.cc_addresses,
        bcc=people.bcc_addresses,
        replyTo=send.reply_to_addresses,
        attachments=[_attachment(*each) for each in enumerate(parts.attachments)],
        metadata=_tags(send),
        stream=send.configuration_set_name,
    )


def _attachment(number: int, given: SesAttachment) -> dict[str, str | None]:
    if given.content_description:
        raise not_offered(f"Attachments.{number}.ContentDescription")
    return {
        "filename": given.file_name,
        "content": given.raw_content,
        "contentType": given.content_type,
        "disposition": given.content_disposition and given.content_disposition.lower(),
        "cid": given.content_id,
    }

"""A Django site with Anymail. Each line of JSON makes it send mail, or take a webhook's call."""

import json
import sys
import warnings

import django
from django.conf import settings

warnings.simplefilter("ignore")
settings.configure(INSTALLED_APPS=["anymail"], SECRET_KEY="x", ALLOWED_HOSTS=["*"], USE_TZ=True)
django.setup()


def send(client, url, login, to):
    from anymail.exceptions import AnymailAPIError
    from anymail.message import AnymailMessage
    from django.core.mail import get_connection

    if client == "amazon_ses":
        options = {
            "client_params": {
                "endpoint_url": f"{url}/compat/ses",
                "region_name": "eu-west-1",
                "aws_access_key_id": login["id"],
                "aws_secret_access_key": login["secret"],
                "config": {"retries": {"total_max_attempts": 1}},
            }
        }
    else:
        base = f"{url}/compat/{client}/{'v3/' if client == 'sendgrid' else ''}"
        options = {"api_key": login["key"], "api_url": base}
    connection = get_connection(f"anymail.backends.{client}.EmailBackend", **options)
    mail = AnymailMessage("Grüße", "Sent.", "orders@example.com", [to], connection=connection)
    mail.tags, mail.metadata = ["receipt"], {"order": "17"}
    mail.attach("a.bin", bytes(range(256)), "application/octet-stream")
    try:
        mail.send()
    except AnymailAPIError as error:
        return error.response["Error"]["Code"] if client == "amazon_ses" else str(error.status_code)
    return "sent"


def take_call(client, secret, body, headers):
    from anymail.exceptions import AnymailWebhookValidationFailure
    from anymail.signals import tracking
    from anymail.webhooks.resend import ResendTrackingWebhookView
    from anymail.webhooks.sendgrid import SendGridTrackingWebhookView
    from django.test import RequestFactory

    if client == "resend":
        view = ResendTrackingWebhookView.as_view(signing_secret=secret)
    else:
        view = SendGridTrackingWebhookView.as_view(tracking_webhook_verification_key=secret)
    events = []

    def hear(event, **_):
        events.append(event)

    tracking.connect(hear)
    try:
        view(RequestFactory().post("/", body, "application/json", headers=headers))
    except AnymailWebhookValidationFailure:
        return "refused"
    (event,) = events
    kept = {name: getattr(event, name) for name in ("recipient", "tags", "metadata")}
    return kept | {"type": event.event_type, "reason": event.reject_reason}


for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps((take_call if "secret" in request else send)(**request)))

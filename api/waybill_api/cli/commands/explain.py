"""`waybill explain`"""

import re
import sys

import click

from waybill_api.cli.config_option import config_option
from waybill_api.cli.database_access import current_settings, friendly_errors
from waybill_api.cli.output import json_option, plain, print_json
from waybill_engine.config.providers import provider_names
from waybill_engine.errors import quoted
from waybill_engine.failures.classify import Classifier, stage_in
from waybill_engine.failures.explain import consequences
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import Reply, enhanced_code

MAX_REPLY_LENGTH = 32_000

_STAGES = {
    "greeting": Stage.GREETING,
    "ehlo": Stage.EHLO,
    "starttls": Stage.TLS,
    "auth": Stage.AUTH,
    "mail": Stage.MAIL,
    "rcpt": Stage.RCPT,
    "data": Stage.DATA,
    "message": Stage.MESSAGE,
    "dot": Stage.MESSAGE,
}
_CODE = re.compile(r"(?<![\w.=-])([2-5][0-5]\d)(?:[\s:,-]|$)")


@click.command()
@click.argument("reply", nargs=-1, required=True)
@click.option(
    "--stage",
    type=click.Choice(list(_STAGES), case_sensitive=False),
    help="What the reply answered. `message` and `dot` are the final dot.  [default: rcpt]",
)
@click.option("--provider", help="Who sent it, such as Google, for rules that name a provider.")
@json_option
@config_option
def explain(reply: tuple[str, ...], stage: str | None, provider: str | None, as_json: bool) -> None:
    """Show which rule decides an SMTP refusal, and what follows. `-` reads standard input."""
    with friendly_errors():
        settings = current_settings()
    text = " ".join(reply)
    if text == "-":
        text = sys.stdin.buffer.read(MAX_REPLY_LENGTH).decode(errors="replace")
    known = provider_names(settings.destinations)
    if provider and (provider := provider.strip().lower()) not in known:
        raise click.ClickException(f"--provider: it is not one of {', '.join(known)}")
    at = _STAGES[stage] if stage else stage_in(text) or Stage.RCPT
    result = Result(at, _reply_in(text[:MAX_REPLY_LENGTH]))
    diagnosis = Classifier(settings.rules).diagnose(result, provider)
    follows = consequences(result, diagnosis, settings.delivery)
    facts = {"code": result.code, "stage": at, "rule": diagnosis.rule}
    facts |= {"category": diagnosis.category, "scope": diagnosis.scope}
    if as_json:
        facts |= {"outcome": follows.outcome, "suppresses": follows.suppresses}
        print_json(facts | {"message": follows.for_the_message, "others": follows.for_other_mail})
        return
    facts |= {"the message": follows.for_the_message, "other mail": follows.for_other_mail}
    for name, value in facts.items():
        click.echo(f"{name.capitalize():<13}{plain(value)}")


def _reply_in(text: str) -> Reply:
    """Find the reply in text that may have been pasted from a log or a bounce."""
    text = text.partition(" said: ")[2] or text
    found, status = _CODE.search(text), enhanced_code(text)
    if found and (not status or found.start() < text.find(status)):
        code, text = int(found[1]), text[found.end() :]
    elif status:
        code = int(f"{status[0]}50")
    else:
        raise click.ClickException(f"{quoted(text)} has no reply code: start it with one, like 550")
    if code < 400:
        raise click.ClickException(f"{code} is not a refusal, so no rule applies")
    lines = [
        line.strip().removeprefix(f"{code}-").removeprefix(f"{code} ") for line in text.splitlines()
    ]
    return Reply(code, tuple(line.encode(errors="replace") for line in lines))

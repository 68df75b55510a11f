"""Finding the rule for a refusal. Live replies and bounce reports go through the same rules."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from waybill_engine.config.refusals import DEAD_ADDRESS, Category, Scope
from waybill_engine.config.settings import RuleSettings
from waybill_engine.failures.rules import AFTER_RCPT, DOUBT, RULES, Rule
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import enhanced_code

# A refusal here comes before the server knows anything about the message.
OPENING = (Stage.CONNECT, Stage.GREETING, Stage.EHLO, Stage.TLS, Stage.AUTH)

# An address can hold any word at all, such as spam@ or quota@.
_ADDRESS = re.compile(r"(?<![^\s<(\"'])[^\s<>()@]{1,128}@[^\s<>()]+")
# Each line of a long reply repeats the codes, even in the middle of a phrase.
_CODES = re.compile(r"(?:\b[45]\d\d[ -]|(?<![\w.]))#?[45]\.\d{1,3}\.\d{1,3}(?!\.?\d)|^[45]\d\d\b")
# A relay's note on where it was, which the stage now stands for.
_STAGE_NOTE = re.compile(r"(?:in reply to|after|to our) (?:pipelined )?mail from:?(?: command)?")
_CODE_NAME = "(bad destination mailbox address)"  # some relays add this to any 5.1.1
_STAGE_WORDS = {
    Stage.MESSAGE: re.compile(
        r"(?:after|to) (?:the )?end of data|failed after i sent the message|our final data"
        r"|for text command",
        re.IGNORECASE,
    ),
    Stage.DATA: re.compile(r"in reply to data command|after data:", re.IGNORECASE),
    Stage.MAIL: re.compile(_STAGE_NOTE.pattern, re.IGNORECASE),
    Stage.GREETING: re.compile(r"after initial connection|refused to talk to me", re.IGNORECASE),
}

_WITHOUT_A_REPLY = {
    Stage.DNS: Category.DNS,
    Stage.TLS: Category.TLS,
    Stage.AUTH: Category.AUTHENTICATION,
}

# What a reply code means when nothing else in the reply does (RFC 5321 §4.2.3).
_BARE_CODES = {
    **dict.fromkeys([500, 502, 503, 504, 555], Category.SYSTEM),
    530: Category.AUTHENTICATION,
    552: Category.MAILBOX_FULL,
}


class Diagnosis(NamedTuple):
    category: Category
    scope: Scope
    rule: str

    @property
    def by_the_operator(self) -> bool:
        return self.rule.startswith("rules.")

    @property
    def is_a_guess(self) -> bool:
        """Whether no rule knew the words or the enhanced code."""
        return self.rule in ("refused-at-mail", "refused-after-rcpt", "reply-code", "unexplained")


class Classifier:
    """The operator's rules, in their order, and then the built-in ones."""

    def __init__(self, operator_rules: Mapping[str, RuleSettings] | None = None) -> None:
        self.operator_rules = operator_rules or {}

    def diagnose(self, result: Result, provider: str | None = None) -> Diagnosis:
        """Explain a result that is not a delivery."""
        reply = result.reply
        if result.ours:
            return Diagnosis(Category.SYSTEM, Scope.OURSELVES, "our-own-fault")
        if reply is None:
            category = _WITHOUT_A_REPLY.get(result.stage, Category.CONNECTION)
            scope = Scope.SOURCE if result.stage in OPENING else Scope.MESSAGE
            return Diagnosis(category, scope, "no-reply")
        if result.stage is Stage.DNS:
            return Diagnosis(Category.DOMAIN_UNKNOWN, Scope.RECIPIENT, "no-mail-domain")
        return self.diagnose_text(reply.text, reply.code, result.stage, provider)

    def diagnose_text(
        self,
        text: str,
        code: int | None,
        stage: Stage | None,
        provider: str | None = None,
        status: str | None = None,
    ) -> Diagnosis:
        """Explain a reply, or a report's account of one, whose stage may be unknown."""
        status = status or enhanced_code(text) or ""
        name, category, scope = (
            self._by_the_operator(text, code, status, stage, provider)
            or _by_built_in_rules(text, status, stage)
            or _by_default(code, stage)
        )
        if stage in OPENING and scope is not Scope.OURSELVES:
            scope = Scope.SOURCE
        return Diagnosis(category, scope or _scope_of(stage, code, status), name)

    def _by_the_operator(
        self, text: str, code: int | None, status: str, stage: Stage | None, provider: str | None
    ) -> tuple[str, Category, Scope | None] | None:
        if not self.operator_rules:
            return None
        # As it was sent, and as it reads with the codes only at its start.
        text = _ADDRESS.sub("", text)
        first = f"{code} " if code and not text.startswith(str(code)) else ""
        forms = [first + text, f"{code or ''} {status} {_CODES.sub('', text)}"]
        forms = [" ".join(form.split()) for form in forms]
        for name, rule in self.operator_rules.items():
            scope = Scope.RECIPIENT if rule.category in DEAD_ADDRESS else rule.scope
            if (
                rule.provider in (None, (provider or "").lower())
                and (scope is not Scope.RECIPIENT or stage in AFTER_RCPT)
                and any(map(rule.pattern.expression.search, forms))
            ):
                return f"rules.{name}", rule.category, scope
        return None


def stage_in(report: str) -> Stage | None:
    """Return the stage at which a relay says that it was refused, unless that was RCPT."""
    return next((stage for stage, words in _STAGE_WORDS.items() if words.search(report)), None)


def _by_built_in_rules(
    text: str, status: str, stage: Stage | None
) -> tuple[str, Category, Scope | None] | None:
    words = _CODES.sub("", _ADDRESS.sub("", text)).lower().replace("’", "'")
    words = _STAGE_NOTE.sub("", " ".join(words.split())).replace(_CODE_NAME, "")
    found = next((rule for rule in RULES if _holds(rule, words, status[2:], stage)), None)
    return found and (found.name, found.category, found.scope)


def _holds(rule: Rule, words: str, detail: str, stage: Stage | None) -> bool:
    if stage not in rule.stages or rule.only_with_code not in (None, detail):
        return False
    if rule.category in DEAD_ADDRESS and DOUBT.search(words):
        return False
    return bool(
        (rule.codes and rule.codes.fullmatch(detail)) or (rule.words and rule.words.search(words))
    )


def _by_default(code: int | None, stage: Stage | None) -> tuple[str, Category, None]:
    # The stage is evidence about a refusal, but a 4xx can come at any time.
    if code is None or code >= 500:
        if stage is Stage.MAIL and code != 530:
            return "refused-at-mail", Category.SENDER, None
        if stage in (Stage.DATA, Stage.MESSAGE):  # the server had taken the recipient
            return "refused-after-rcpt", Category.CONTENT, None
    if code in _BARE_CODES:
        return "reply-code", _BARE_CODES[code], None
    return "unexplained", Category.OTHER, None


def _scope_of(stage: Stage | None, code: int | None, status: str) -> Scope:
    """Return the scope of the last thing that the server was told."""
    if status[1:4] == ".2." and stage is Stage.RCPT:
        return Scope.RECIPIENT
    if code == 421 or stage is Stage.MAIL:  # every account shares the return path's domain
        return Scope.SOURCE
    return Scope.MESSAGE if stage in (Stage.DATA, Stage.MESSAGE) else Scope.RECIPIENT

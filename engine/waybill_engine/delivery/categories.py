"""What a refusal is about. One table of rules serves live replies and bounce reports alike."""

import re
from enum import StrEnum
from typing import NamedTuple

from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import enhanced_code


class Category(StrEnum):
    # The address is dead.
    MAILBOX_UNKNOWN = "mailbox_unknown"
    DOMAIN_UNKNOWN = "domain_unknown"
    # The recipient, for now.
    MAILBOX_FULL = "mailbox_full"
    GREYLISTING = "greylisting"
    # Us.
    REPUTATION = "reputation"
    RATE_LIMIT = "rate_limit"
    AUTHENTICATION = "authentication"
    SENDER = "sender"
    POLICY = "policy"
    # The message.
    CONTENT = "content"
    SIZE = "size"
    # The way there.
    DNS = "dns"
    CONNECTION = "connection"
    TLS = "tls"
    SYSTEM = "system"
    # The server gave no hint.
    OTHER = "other"


class Rule(NamedTuple):
    """A rule holds if the text, the enhanced code (less its class) or the stage matches."""

    category: Category
    text: re.Pattern[str] | None
    codes: re.Pattern[str] | None
    stages: tuple[Stage, ...]


def _rule(category: Category, *phrases: str, codes: str = "", at: tuple[Stage, ...] = ()) -> Rule:
    return Rule(
        category,
        re.compile("|".join(phrases)) if phrases else None,
        re.compile(codes) if codes else None,
        at,
    )


_WHO = "(?:user|recipient|mailbox|account|address|alias|addressee)"

# The first rule that holds wins. Specific words come before codes, because servers choose their
# codes carelessly: "5.1.1" stands beside rate limits, and "5.7.1" beside unknown users.
RULES = (
    _rule(Category.GREYLISTING, r"gr[ae]y[ -]?list", "postgrey"),
    _rule(
        Category.MAILBOX_FULL,
        r"(?:mail ?box|inbox|folder|disk|account)\W+(?:\w+ ){0,3}full",
        r"over ?quota",
        r"(?<!sending )(?<!send )quota (?:has been |is )?(?:exceed|violation)",
        r"exceed\w* (?:\w+ ){0,3}(?:storage|quota)",
        "out of storage",
        "mailbox size limit",
    ),
    _rule(
        Category.RATE_LIMIT,
        r"rate[ -]?limit",
        r"too many (?:\w+ ){0,2}(?:connections|messages|e?mails|sessions|recipients)",
        r"throttl|slow down|too (?:fast|quickly)",
        r"unusual rate|at a rate that|unexpected volume",
        r"(?:connection|message|sending|hourly|daily) (?:\w+ )?(?:limit|quota)(?<!size limit)",
        codes=r"7\.28|5\.3",
    ),
    _rule(
        Category.SIZE,
        r"(?:message|mail|file) (?:\w+ ){0,2}too (?:large|big)",
        r"size (?:\w+ )?exceed|size limit|exceeds (?:\w+ ){0,3}size",
        codes=r"3\.4|2\.3",
    ),
    _rule(
        Category.AUTHENTICATION,
        r"\b(?:spf|dkim|dmarc)\b",
        r"unauthenticated|not authenticated|authentication (?:is )?required",
        r"\b(?:ptr|rdns)\b|reverse (?:dns|lookup|hostname)|cannot find your",
        codes=r"7\.(?:2[0-7]|509|515)",
    ),
    _rule(
        Category.REPUTATION,
        r"(?:block|black|deny)[ -]?list|\b(?:dns|r|s|x|p|uri)bl\b",
        r"spamhaus|spamcop|barracuda|sorbs|abusix|senderscore|cloudmark",
        r"reputation|poor sender|unsolicited mail|spam source",
        r"\b(?:ip|host|network|server|client|mta)\b.{0,60}\b(?:blocked|banned|listed)\b",
        r"\b(?:blocked|banned|listed)\b.{0,30}\bip\b",
        "client host rejected",
        codes=r"7\.(?:511|6[0-4]\d|70[58])",
    ),
    _rule(
        Category.SENDER,
        r"sender (?:address |domain )?(?:\w+ )?(?:rejected|denied|blocked|unknown|invalid)",
        r"sender verif|domain of sender|(?:invalid|unknown|bad) sender",
        r"\b(?:helo|ehlo)\b|sender(?:'s)? (?:address|domain)|(?:from|ip) address|return.path",
        r"client host|sending (?:host|domain)",
        codes=r"1\.[78]",
        at=(Stage.MAIL,),
    ),
    _rule(Category.TLS, r"starttls|\btls\b|encryption (?:is )?required", codes=r"7\.1[01]"),
    _rule(
        Category.DOMAIN_UNKNOWN,
        r"(?:host|domain)(?: name)? (?:\S+ )?(?:is )?(?:unknown|not found|does not exist)",
        r"(?:no such|unknown) (?:host|domain)|null mx|nxdomain",
    ),
    _rule(
        Category.MAILBOX_UNKNOWN,
        rf"(?:no such|unknown|invalid|bad|non-?existent|inactive|disabled) (?:\w+ ){{0,2}}{_WHO}",
        rf"{_WHO}\b.{{0,50}}\b(?:unknown|not (?:found|known|exist|listed)|doesn.?t exist)",
        rf"{_WHO}\b.{{0,50}}\b(?:disabled|deactivated|discontinued|no longer)",
        r"(?:doesn.?t|does not) have an? .{0,30}account|no mailbox|not a valid (?:mailbox|user)",
    ),
    _rule(Category.MAILBOX_FULL, codes=r"2\.2"),
    _rule(Category.MAILBOX_UNKNOWN, codes=r"1\.(?:1|3|6|10)|2\.1"),
    _rule(Category.DOMAIN_UNKNOWN, codes=r"1\.2"),
    _rule(
        Category.CONTENT,
        r"\bspam|virus|malware|phish|\bu[bc]e\b|\bjunk\b",
        r"\bcontent\b|attachment|rfc ?[25][38]22|\bheaders?\b",
        codes=r"6\.\d+",
    ),
    _rule(
        Category.POLICY,
        r"polic(?:y|ies)|\brelay|blocked|prohibited|not (?:allowed|permitted|authori[sz]ed)",
        codes=r"7\.\d+",
    ),
    _rule(Category.SYSTEM, r"\bloop|too many hops|hop count", codes=r"3\.\d+|4\.[3-7]|5\.[1245]"),
    # The server had taken the recipient, so what it refused is the message.
    _rule(Category.CONTENT, at=(Stage.DATA, Stage.MESSAGE)),
)

# An address can hold any word at all, such as spam@ or quota@.
_ADDRESS = re.compile(r"(?<![^\s<(\"'])[^\s<>()@]+@[^\s<>()]+")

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


def classify_text(text: str, stage: Stage | None = None, status: str | None = None) -> Category:
    detail = (status or enhanced_code(text) or "")[2:]
    words = " ".join(_ADDRESS.sub("", text).lower().split())
    for rule in RULES:
        if (
            (rule.text and rule.text.search(words))
            or (rule.codes and rule.codes.fullmatch(detail))
            or stage in rule.stages
        ):
            return rule.category
    return Category.OTHER


def classify(result: Result) -> Category:
    reply = result.reply
    if reply is None:
        return _WITHOUT_A_REPLY.get(result.stage, Category.CONNECTION)
    if result.stage is Stage.DNS:
        return Category.DOMAIN_UNKNOWN
    # The stage is evidence about a refusal, but a 4xx can come at any time.
    category = classify_text(reply.text, result.stage if reply.code >= 500 else None)
    return _BARE_CODES.get(reply.code, category) if category is Category.OTHER else category

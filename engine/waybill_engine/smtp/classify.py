"""Sorting refusals into categories, with the same rules for live replies and bounce reports."""

import re
from enum import StrEnum
from typing import NamedTuple

from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import enhanced_code


class Category(StrEnum):
    # The address is dead.
    MAILBOX_UNKNOWN = "mailbox_unknown"
    DOMAIN_UNKNOWN = "domain_unknown"
    # The recipient cannot take mail at the moment.
    MAILBOX_FULL = "mailbox_full"
    GREYLISTING = "greylisting"
    # The sender: our address, domain or behaviour.
    REPUTATION = "reputation"
    RATE_LIMIT = "rate_limit"
    AUTHENTICATION = "authentication"
    SENDER = "sender"
    POLICY = "policy"
    # The message.
    CONTENT = "content"
    SIZE = "size"
    # The path to the server, or the server itself.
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
        r"insufficient (?:disk|storage) space|mailfolder is full|not enough (?:disk|storage) space",
        r"postfach (?:ist )?voll|bo[iî]te (?:\w+ ){0,3}pleine|buz[oó]n (?:\w+ )?lleno",
        r"casella (?:\w+ )?piena|ящик переполнен|メールボックスが(?:いっぱい|一杯)|邮箱已满",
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
    # Relays say this of the recipient's domain in words that other rules would take to be about us.
    _rule(
        Category.DOMAIN_UNKNOWN,
        r"couldn.t find a mail exchanger|^(?:\d+ )?host does not accept mail$",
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
        r"(?:invalid|bad|your) ip\b|your domain|no access from|unroute?able sender",
        r"(?:after|to|our) (?:pipelined )?mail from|my name was rejected|is not verified",
        codes=r"1\.[78]",
        at=(Stage.MAIL,),
    ),
    _rule(Category.TLS, r"starttls|\btls\b|encryption (?:is )?required", codes=r"7\.1[01]"),
    _rule(Category.SYSTEM, r"procmail|command died|pipe to \|"),
    _rule(Category.POLICY, rf"{_WHO}\b.{{0,30}}\b(?:frozen|locked|temporarily disabled)"),
    _rule(
        Category.DOMAIN_UNKNOWN,
        r"(?:host|domain)(?: name)? (?:\S+ )?(?:is )?(?:unknown|not found|does not exist)",
        r"(?:no such|unknown) (?:host|domain)|null mx|nxdomain",
        r"(?:n.t|not) find any host|unroute?able (?:address|(?:mail )?domain)|illegal host",
        r"(?:domain|host) (?:\S+ )?(?:does not accept|accepts no) (?:e?mail)\b(?! from| for)",
        r"records? (?:\w+ ){0,2}non-?existent host|no (?:mx|smtp service)\b",
    ),
    _rule(
        Category.MAILBOX_UNKNOWN,
        rf"(?:no such|unknown|invalid|bad|non-?existent|inactive|disabled) (?:\w+ ){{0,2}}{_WHO}",
        rf"{_WHO}\b.{{0,50}}\b(?:unknown|not (?:found|known|exist|listed)|doesn.?t exist)",
        rf"{_WHO}\b.{{0,50}}\b(?:disabled|deactivated|discontinued|no longer)",
        r"(?:doesn.?t|does not) have an? .{0,30}account|no mailbox|not a valid (?:mailbox|user)",
        r"invalid final delivery user|recip(?:ient)?notfound",
        r"5\.4\.1\W+recipient address rejected: access denied",  # Exchange Online's directory
        r"(?:recipient|user) (?:name )?(?:is |was )?not (?:recogni[sz]ed|listed|valid)",
        r"(?:address|user|recipient) (?:you entered )?could(?:n.t| not) be found",
        r"(?:benutzer|empfänger) (?:ist )?unbekannt|unbekannter (?:benutzer|empfänger)",
        r"(?:utilisateur|destinataire) inconnu|(?:usuario|destinatario) desconocido",
        r"utente sconosciuto|usuário desconhecido|onbekende (?:gebruiker|ontvanger)",
        r"пользователь не (?:найден|существует)",
        r"ユーザー?が(?:存在しません|見つかりません)|用户不存在",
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
        r"access denied|permission|not (?:a )?member|administrative prohibition|\bfilter",
        codes=r"7\.\d+",
    ),
    _rule(Category.SYSTEM, r"\bloop|too many hops|hop count", codes=r"3\.\d+|4\.[3-7]|5\.[1245]"),
    # The server had taken the recipient, so what it refused is the message.
    _rule(Category.CONTENT, at=(Stage.DATA, Stage.MESSAGE)),
    # What a relay says of its own trouble, which must not pass for a refusal without a reason.
    _rule(
        Category.SYSTEM,
        r"service (?:\w+ )?unavailable",
        r"(?:local|internal|system|configuration|mailer|protocol) error",
        r"command (?:failed|output|parameter)|sequence of commands",
        r"can.?t create|cannot (?:create|open)",
    ),
    _rule(
        Category.CONNECTION,
        r"connection (?:refused|reset|timed out)|no route to host|(?:host|network) (?:is )?unreach",
    ),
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
    return or_by_code(category, reply.code)


def or_by_code(category: Category, code: int | None) -> Category:
    return _BARE_CODES.get(code or 0, category) if category is Category.OTHER else category

"""The built-in rules for refusals, in the order in which they are tried.

Specific words come before codes, because servers choose their codes carelessly: "5.1.1" stands
beside rate limits, and "5.7.1" beside unknown users. Rules that spare an address come before those
that call it dead, because a wrong suppression costs every later mail and a missed one costs a
bounce. Phrases are matched in lower case, without the reply's codes and addresses.
"""

import re
from typing import NamedTuple

from waybill_engine.config.refusals import Category, Scope
from waybill_engine.smtp.client import Stage

# Where a rule may hold. None is a report that does not say at which stage the refusal came.
Stages = frozenset[Stage | None]
ANY_STAGE: Stages = frozenset([*Stage, None])
AFTER_RCPT: Stages = frozenset([Stage.RCPT, Stage.DATA, Stage.MESSAGE, None])
_AT_RCPT: Stages = frozenset([Stage.RCPT, None])
_IN_REPORTS: Stages = frozenset([None])


class Rule(NamedTuple):
    """A rule holds if its words or the enhanced code, less its class, match."""

    name: str
    category: Category
    scope: Scope | None  # None leaves it to the stage
    words: re.Pattern[str] | None = None
    codes: re.Pattern[str] | None = None
    stages: Stages = ANY_STAGE
    only_with_code: str | None = None


def _rule(
    name: str,
    category: Category,
    scope: Scope | None,
    *phrases: str,
    codes: str = "",
    at: Stages = ANY_STAGE,
    only_with_code: str | None = None,
) -> Rule:
    words = re.compile("|".join(phrases)) if phrases else None
    # A server cannot be speaking of a recipient whom it has not yet been given.
    stages = at & AFTER_RCPT if scope is Scope.RECIPIENT else at
    return Rule(
        name, category, scope, words, re.compile(codes) if codes else None, stages, only_with_code
    )


# Postfix starts every refusal at RCPT with "Recipient address rejected", which names nobody.
_PERSON = "(?:user|recipient(?! address rejected)|rcpt|mail ?box|alias|addressee)"
_WHO = f"(?:{_PERSON}|account|address(?! rejected))"
_LIST = "(?:block|black|deny)[ -]?list"
_OUR_DOMAIN = r"(?:sending|sender(?:'s)?|mail ?from|from|your|dkim|spf|envelope) domain"
_OUR_HOST = r"(?:\bip\b|ip_address|(?:client|sending|your) (?:host|server|mta|network)|netblock)"

# With any of these in a reply, no built-in rule calls the address dead.
DOUBT = re.compile(
    r"relay(?:ing)? (?:access )?(?:denied|disallowed|not)|try (?:again )?later|again later|temporar"
    r"|lookup (?:fail|error)|\bas spam|by policy|for your|mailing list|inbounds|external"
)

RULES = (
    # Both the words and the code are plain, so any advice that follows them does not count.
    _rule(
        "no-such-user",
        Category.MAILBOX_UNKNOWN,
        Scope.RECIPIENT,
        r"^\W*(?:recipient address rejected: )?(?:user unknown|unknown user|no such user)",
        only_with_code="1.1",
    ),
    _rule(
        "greylisting",
        Category.GREYLISTING,
        None,
        r"gr[ae]y[ -]?list|postgrey",
        r"internal resources? (?:are )?temporarily unavailable",  # Mimecast
    ),
    _rule(
        "mailbox-full",
        Category.MAILBOX_FULL,
        Scope.RECIPIENT,
        r"(?:mail ?box|inbox|folder|disk|account)\W+(?:\w+ ){0,3}full",
        r"over[ -]?quota|over (?:the |its |their )?(?:storage|quota)|out of storage",
        r"(?<!sending )(?<!send )(?<!daily )quota (?:has been |is )?(?:exceed|violation|full)",
        r"exceed\w{0,9} (?:\w+ ){0,3}(?:storage|(?<!sending )quota(?! for sending))",
        r"mailbox size limit|quotaexceeded",
        r"insufficient (?:disk|storage) space|not enough (?:disk|storage) space",
        r"postfach (?:ist )?voll|bo[iî]te (?:\w+ ){0,3}pleine|buz[oó]n (?:\w+ )?lleno",
        r"casella (?:\w+ )?piena|ящик переполнен|メールボックスが(?:いっぱい|一杯)|邮箱已满",
    ),
    _rule(
        "mailbox-rate-limit",
        Category.RATE_LIMIT,
        Scope.RECIPIENT,
        r"receiving (?:e?mail|messages) (?:too|at a rate)|too many recent messages",
        rf"{_PERSON} (?:has |is )?(?:exceeded|reached|over|rate)\b.{{0,40}}\blimit",
        r"recipient address rejected: rate ?limit",
        r"(?:to|for) (?:this|that|the same) (?:recipient|user|mailbox) per",
        rf"too many (?:\w+ ){{1,2}}(?:to|for) (?:this|that|the) {_PERSON}",
        codes=r"2\.12[12]",
    ),
    _rule(
        "recipient-policy",
        Category.POLICY,
        Scope.RECIPIENT,
        rf"(?:personal|user'?s?|recipient'?s?|tenant allow/|customer) ?(?:\w+ )?{_LIST}(?!ed)",
        r"(?:blocked|rejected|refused|listed) by (?:the |this )?(?:recipient|user|mailbox owner)",
        r"envelope blocked|blocked senders|anti-?spoofing|\bgcdp\b|transport\.rules|resolver\.rst",
        r"(?:recipient address|rcpt) rejected: blocked",
        r"not (?:in|on) (?:\w+ )?(?:white|allow) ?list",
        r"(?:restricted|not (?:authenticated|allowed)) ?(?:to|for) ?(?:group|mailbox|distribution)",
        r"^sender address blocked|\(or from\) has a policy|in a hosted tenant|domain policy size",
        r"geo[ -]?(?:block|ip|graphic)|host network not allowed",
        codes=r"7\.(?:12|12[1-9]|13[2-9]|193|513|520|703)|1\.90",
    ),
    _rule(
        "size",
        Category.SIZE,
        Scope.MESSAGE,
        r"(?:message|mail|file) (?:\w+ ){0,2}too (?:large|big)",
        r"size (?:\w+ )?exceed|size limit|exceeds (?:\w+ ){0,3}size",
        codes=r"3\.4",
    ),
    _rule(
        "tls-required",
        Category.TLS,
        Scope.MESSAGE,
        r"(?:issue|use|requires?|must|needs?) (?:\w+ ){0,2}(?:starttls|tls|encryption)\b",
        r"\b(?:starttls|tls|encryption)\b (?:\w+ ){0,2}(?:required|needed|mandatory|first)",
        r"(?:n.t|not) (?:sent|received) (?:over|with|using) (?:a )?tls|non-?tls|session encryption",
        codes=r"7\.1[01]",
    ),
    # Relays say this of the recipient's domain, in words that later rules would take to mean us.
    _rule(
        "relay-found-no-mx",
        Category.DOMAIN_UNKNOWN,
        Scope.RECIPIENT,
        r"find a mail exchanger or ip address|^host does not accept mail$",
        at=_IN_REPORTS,
    ),
    _rule(
        "reverse-dns",
        Category.AUTHENTICATION,
        Scope.SOURCE,
        r"\b(?:ptr|rdns|fcrdns)\b|reverse[ -](?:dns|lookup|hostname)",
        r"cannot find your (?:\w+ )?host",
        codes=r"7\.25",
    ),
    _rule(
        "domain-reputation",
        Category.REPUTATION,
        Scope.SENDING_DOMAIN,
        rf"reputation of (?:the |your )?(?:{_OUR_DOMAIN}|domain)|domain(?:'s)? reputation",
        rf"{_OUR_DOMAIN}\b.{{0,60}}\b(?:listed|{_LIST}|blocked|banned|reputation)",
        rf"\b(?:dbl|rhsbl|zrd)\b|domain (?:\S+ )?(?:is |has been )?(?:on a |in a )?{_LIST}",
        r"sender address (?:\S+ )?blocked using",
    ),
    _rule(
        "domain-rate-limit",
        Category.RATE_LIMIT,
        Scope.SENDING_DOMAIN,
        rf"(?:rate|volume) of (?:\w+ ){{1,3}}from (?:your )?{_OUR_DOMAIN}",
        r"(?:sender|domain) frequency limit",
    ),
    _rule(
        "domain-authentication",
        Category.AUTHENTICATION,
        Scope.SENDING_DOMAIN,
        r"(?<!\w\.)\b(?:spf|dkim|dmarc)\b",
        r"unauthenticated|authentication (?:checks|level|information)",
        r"sender policy framework",
        codes=r"7\.(?:2[0-467]|3[02]|40|509|515|9)",
    ),
    _rule(
        "links-or-content",
        Category.CONTENT,
        Scope.MESSAGE,
        r"url domain|same message-id|\b(?:uribl|surbl)\b",
        r"\b(?:url|uri|link)s?\b.{0,40}(?:list|block)",
        r"(?:message|mail) (?:is|was|looks) (?:likely |probably |like )?(?:unsolicited|spam)",
        r"nature of the content|\[(?:ph|cs|hm)\d\d\]|\bofr\w*_506\b",
    ),
    _rule(
        "source-rate-limit",
        Category.RATE_LIMIT,
        Scope.SOURCE,
        r"rate[ -]?limit|frequency limit|throttl|slow down|too (?:fast|quickly)",
        r"too many (?:\w+ ){0,2}(?:connections|messages|e?mails|sessions|recipients)",
        r"unusual rate|(?:unexpected|excessive) volume|server (?:is )?(?:too )?busy",
        r"(?:connection|message|sending|hourly|daily) (?:\w+ )?(?:limit|quota)",
        r"max(?:imum)? (?:\w+ ){0,2}(?:connections|messages? per)|\[(?:ip)?tss?0[1245]\]",
        codes=r"7\.(?:28|500|65\d)|5\.3",
    ),
    _rule(
        "source-blocked",
        Category.REPUTATION,
        Scope.SOURCE,
        rf"{_LIST}|\b(?:dns|r|s|x|p)bl\b|\[(?:ip)?(?:tss?|bl)\d\d\]|ipcheck\.proofpoint",
        r"spamhaus|spamcop|barracudacentral|sorbs|abusix|senderscore|cloudmark|invaluement",
        r"reputation|poor sender|spam source|permanently deferred|block for spam",
        rf"{_OUR_HOST}.{{0,60}}\b(?:blocked|banned|listed|rejected|not (?:authori[sz]ed|allowed))",
        rf"\b(?:blocked|banned|listed|not (?:be )?accepted|unsolicited)\b.{{0,40}}{_OUR_HOST}",
        r"connections? (?:will |is |are )?not (?:be )?accepted|\(ip based\)|banned send",
        r"blocked using|messages from \S+ weren.t sent",
        codes=r"7\.(?:511|6[0-4]\d|708)",
    ),
    _rule("proofpoint-block", Category.REPUTATION, Scope.SOURCE, r"^blocked", only_with_code="7.0"),
    _rule(
        "login-required",
        Category.AUTHENTICATION,
        None,
        r"not authenticated|authentication (?:is )?required|failed to authenticate",
    ),
    _rule(
        "header",
        Category.CONTENT,
        Scope.MESSAGE,
        r"\b(?:from|to|cc|reply-to|sender|date|message-id):? (?:header|field)",
        r"header (?:from|based)",
        r"\bin (?:the |a )?(?:\S+ )?headers?\b|headers? (?:are|is) |header (?:syntax|line)",
    ),
    _rule(
        "our-hostname",
        Category.SENDER,
        Scope.SOURCE,
        r"\b(?:helo|ehlo)\b|client host|sending host|my name was rejected|no access from",
        r"(?:invalid|bad|your) ip\b|ip address",
    ),
    _rule(
        "sender-domain",
        Category.SENDER,
        Scope.SENDING_DOMAIN,
        r"sender address rejected: domain not found|domain of (?:the )?sender|sender verif",
        rf"{_OUR_DOMAIN}|unroute?able sender|invalid dns mx|is not verified",
        codes=r"1\.8",
    ),
    _rule(
        "sender",
        Category.SENDER,
        None,
        r"\b(?:sender|originator|envelope.from|from address|return.path|sending account)",
        r"your (?:\w+ )?(?:account|address|e-?mail address|mailbox)\b|mail from\b(?! \[)",
        r"[eé]metteur|absender|remitente|mittente|отправител",
        codes=r"1\.7",
    ),
    _rule("local-delivery", Category.SYSTEM, Scope.RECIPIENT, r"procmail|command died|pipe to \|"),
    _rule(
        "mailbox-unavailable-for-now",
        Category.POLICY,
        Scope.RECIPIENT,
        rf"{_WHO}\b.{{0,30}}\b(?:frozen|locked|temporar)|temporarily (?:\w+ )?{_WHO}",
        r"temporarily (?:disabled|inactive|suspended|deactivated)",
        r"unavailable\W+(?:or access denied|reject)",
    ),
    _rule(
        "no-such-domain",
        Category.DOMAIN_UNKNOWN,
        Scope.RECIPIENT,
        r"(?:recipient|destination|rcpt)(?:'s)? (?:address rejected: )?domain (?:\S+ ){0,2}"
        r"(?:unknown|not found|does not exist)",
        r"null mx|(?:domain|host) (?:\S+ )?(?:does not accept|accepts no) e?mail\b(?! from| for)",
        r"unroute?able (?:address|(?:mail )?domain)",
        at=_AT_RCPT,
    ),
    # A relay says this of the recipient's domain. A server at RCPT could mean ours.
    _rule(
        "relay-found-no-domain",
        Category.DOMAIN_UNKNOWN,
        Scope.RECIPIENT,
        r"(?:host|domain)(?: name)? (?:\S+ )?(?:is )?(?:unknown|not found|does not exist)",
        r"(?:no such|unknown) (?:host|domain)|nxdomain|illegal host|no (?:mx|smtp service)\b",
        r"(?:n.t|not) find (?:any host|a mail exchanger)",
        r"records? (?:\w+ ){0,2}non-?existent host",
        at=_IN_REPORTS,
    ),
    # Yahoo, Mail.ru and others say this only after the final dot.
    _rule(
        "no-such-mailbox",
        Category.MAILBOX_UNKNOWN,
        Scope.RECIPIENT,
        rf"(?:no such|unknown|non-?existent|inactive|disabled) (?:\w+ ){{0,2}}{_PERSON}",
        rf"{_PERSON}\b.{{0,50}}\b(?:unknown(?! error)|not (?:found|known|exist)|doesn.?t exist)",
        r"mail ?box\b.{0,40}\b(?:disabled|deactivated|discontinued|unallocated|inactiv)",
        r"(?:doesn.?t|does not) have an? .{0,30}account|no mailbox|invalid mailbox",
        r"account that you tried to reach (?:does not exist|is (?:disabled|inactive))",
        r"delivery error: dd .{0,40}no longer valid|not our customer",
        r"invalid final delivery user|recip(?:ient)?notfound",
        r"(?:benutzer|empfänger|postfach) (?:ist )?(?:unbekannt|existiert nicht)",
        r"unbekannter (?:benutzer|empfänger)|destinataire (?:inconnu|invalide)|utilisateur inconnu",
        r"(?:usuario|destinatario|usuário) (?:desconocido|desconhecido|inexistente)",
        r"utente (?:sconosciuto|inesistente)|onbekende (?:gebruiker|ontvanger)",
        r"пользователь не (?:найден|существует)",
        r"ユーザー?が(?:存在しません|見つかりません)|用户不存在",
    ),
    _rule("mailbox-full-code", Category.MAILBOX_FULL, Scope.RECIPIENT, codes=r"2\.2"),
    _rule(
        "mailbox-refuses-us",
        Category.POLICY,
        Scope.RECIPIENT,
        r"mailbox unavailable",
        only_with_code="7.1",
    ),
    # After the dot, these could be about any address in the message, or about our own account.
    _rule(
        "bad-recipient",
        Category.MAILBOX_UNKNOWN,
        Scope.RECIPIENT,
        rf"(?:no such|unknown|invalid|bad|illegal|non-?existent|inactive) (?:\w+ ){{0,2}}{_WHO}",
        rf"{_WHO}\b.{{0,50}}\b(?:unknown(?! error)|not (?:found|known|exist|listed))",
        rf"{_WHO}\b.{{0,50}}\bdoesn.?t exist",
        rf"{_WHO}\b.{{0,50}}\b(?:disabled|deactivated|discontinued|inactive|deleted|closed)\b",
        rf"{_WHO}\b.{{0,50}}\bno longer (?!accept\w* (?:\w+ )?from)",
        rf"{_WHO} (?:\w+ ){{0,3}}invalid\b",
        rf"not an? (?:valid|known) (?:\S+ )?{_WHO}",
        rf"{_WHO} (?:\w+ ){{0,2}}not (?:recogni[sz]ed|valid)",
        rf"{_WHO} (?:you entered )?could(?:n.t| not) be found|no such (?:person|e-?mail)",
        r"mailbox (?:is )?unavailable(?!.*(?:polic|spam|block|denied))|mailbox name not allowed",
        r"address rejected: (?:inactive|unknown|not found|does not exist|invalid)\W*(?:$|\()",
        r"^(?:\W*(?:is )?no longer (?:valid|available|in use)|\W*does not exist)",
        at=_AT_RCPT,
    ),
    # Exchange Online and Cisco's gateways say these of an address that is not in the directory.
    _rule(
        "not-in-exchange",
        Category.MAILBOX_UNKNOWN,
        Scope.RECIPIENT,
        r"recipient address(?:es)? rejected ?: access denied",
        at=_AT_RCPT,
        only_with_code="4.1",
    ),
    _rule(
        "not-in-directory",
        Category.MAILBOX_UNKNOWN,
        Scope.RECIPIENT,
        r"^address rejected\W*$",
        at=_AT_RCPT,
        only_with_code="1.0",
    ),
    _rule("size-code", Category.SIZE, Scope.MESSAGE, codes=r"2\.3"),
    _rule(
        "content",
        Category.CONTENT,
        None,
        r"\bspam|virus|malware|phish|\bu[bc]e\b|\bjunk\b|unsolicited",
        r"\bcontent\b|attachment|rfc ?[25][38]22|\bheaders?\b",
        codes=r"6\.\d+",
    ),
    _rule(
        "policy",
        Category.POLICY,
        None,
        r"polic(?:y|ies)|\brelay|blocked|prohibit|not (?:allowed|permitted|authori[sz]ed)",
        r"access denied|permission|not (?:a )?member|\bfilter",
    ),
    _rule("no-such-mailbox-code", Category.MAILBOX_UNKNOWN, Scope.RECIPIENT, codes=r"1\.(?:1|10)"),
    _rule(
        "bad-recipient-code",
        Category.MAILBOX_UNKNOWN,
        Scope.RECIPIENT,
        codes=r"1\.[36]",
        at=_AT_RCPT,
    ),
    _rule(
        "no-such-domain-code", Category.DOMAIN_UNKNOWN, Scope.RECIPIENT, codes=r"1\.2", at=_AT_RCPT
    ),
    _rule(
        "system",
        Category.SYSTEM,
        None,
        r"\bloop|too many hops|hop count|service (?:\w+ ){0,2}unavailable",
        r"try again later|temporary (?:\w+ )?(?:problem|failure)",
        r"(?:local|internal|system|server|configuration|mailer|protocol) error",
        r"command (?:failed|output|parameter)|sequence of commands",
        r"can.?t create|cannot (?:create|open)",
        codes=r"3\.\d+|4\.[3-7]|4\.14|5\.[1245]",
    ),
    _rule("policy-code", Category.POLICY, None, codes=r"7\.\d+"),
    _rule("mailbox-status", Category.OTHER, Scope.RECIPIENT, r"delivery error: dd", codes=r"2\.1"),
    _rule(
        "relay-could-not-connect",
        Category.CONNECTION,
        None,
        r"connection (?:refused|reset|timed out)|no route to host|(?:host|network) (?:is )?unreach",
    ),
)

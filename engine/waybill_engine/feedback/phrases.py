"""How mail systems word their notices, where they follow no standard."""

import re


def _any(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE | re.MULTILINE)


# Who writes. People also write as postmaster, and ticket systems as no-reply.
DAEMON = _any(
    r"mail(?:er)?[-_ .]?daemon|^<>$|^$",
    r"mail (?:deliver\w{0,20}|administrator|system)|microsoftexchange[0-9a-f]",
)
POSTMASTER = _any(r"post[-_]?master|system administrator")
ROBOT = _any(r"no[-_.]?reply|\bbounces?@|-admin@|mailmarshal|interscan")

# Subjects.
REPLY = _any(r"^\W*+(?:re|fwd?|aw|wg|sv|vs|tr|rv|res|enc|antw|odp|回复|答复|転送) ?[:\uff1a]")
AUTO_REPLY = _any(
    r"^\W*+(?:auto:|auto\w{0,6}[ -]?(?:reply|respon|antwo)|out of (?:the )?office|vacation)",
    r"^\W*+(?:abwesen|réponse auto|respuesta auto|risposta auto|resposta auto|автоответ|自動応答)",
)
FAILURE_SUBJECT = _any(
    r"undeliver|returned mail|failure notice|delivery (?:\w{1,40} ){0,2}\(?(?:fail|error|problem)",
    r"mail (?:failure|system error)|non.?deliver|(?:not|n't) (?:be )?delivered|loop alert",
    r"unzustellbar|non remis|no se puede entregar|non recapitabile|onbestelbaar|não entregue",
    r"не доставлено|недоставлен|配信不能|配信できません|送信エラー|メールエラー|退信|无法投递",
)
DELAY_SUBJECT = _any(
    r"^warning\b|notification\W+(?:delay|warning)|^(?:delivery |mail |message )?delayed",
    r"^verzöger|^remise (?:différée|retardée)",
)
SUCCESS_SUBJECT = _any(r"\((?:success|relay)|^(?:delivered|relayed|read|return receipt)\b|^success")
COMPLAINT_SUBJECT = _any(r"^complaint about message from\b", r"^(?:email )?(?:abuse|spam) report\b")

# Bodies.
FAILURE = _any(
    r"(?:not|n't|unable to|failed to) (?:be |been |able to )?deliver|undeliver|did not reach",
    r"deliver\w{0,20} (?:\w{1,40} ){0,5}(?:fail|error)|error (?:\w{1,40} ){0,6}deliver",
    r"failed permanently",
    r"permanent (?:fatal )?(?:error|failure)|address(?:\(es\)|es)? failed|was rejected",
    r"user unknown|unknown user|no such user|invalid (?:user|recipient)|mailbox (?:is )?full",
    r"^(?:<<< |reason: +)?5[0-5]\d[ :-]|notificationtype\W{1,9}bounce",
    r"nicht zugestellt|n'a pas pu être (?:remis|distribué)|no se (?:ha podido|pudo) entregar",
    r"impossibile (?:recapitare|consegnare)|não (?:foi possível entregar|pôde ser entregue)",
    r"niet (?:worden )?(?:afgeleverd|bezorgd)|nie (?:została|może być) dostarczona",
    r"не (?:может быть |было )?доставлено|(?:送信|配信)(?:できません|に失敗)|无法(?:投递|发送)",
)
COMPLAINT = _any(r"notificationtype\W{1,9}complaint")
DELAY = _any(
    r"warning (?:message )?only|only a (?:temporary failure report|warning)|just a warning",
    r"(?:has been|is|was) delayed|not yet been delivered|(?:n't|not) been delivered yet",
    r"will (?:keep trying|continue to (?:try|attempt)|retry|be retried)|attempts will continue",
    r"(?:not|n't) (?:need|have) to re-?send",
)
GAVE_UP = _any(
    r"retry time(?:out)? (?:limit )?(?:exceeded|not reached)|queue too long|too long in (?:the )?q",
    r"(?:message|delivery time|queue\.) ?expired|for the last \d+ seconds|failing for a long time",
    r"(?:not|n't) (?:be )?(?:deliver|sen[dt])\w{0,20} (?:message )?(?:for|within|after) \d+",
    r"after \d+ (?:attempts|retries|tries)|timed out|not accept our requests to connect",
)
# Where a notice's own words end.
ORIGINAL = _any(
    r"^[^\w\n]{0,80}(?:below this line|this is a copy of|included is a copy|a copy of the)",
    r"^[^\w\n]{0,80}(?:the )?(?:original|unsent|returned|forwarded) (?:message|mail)(?! was)",
    r"^[^\w\n]{0,80}(?:message headers follow|the header of the original|begin forwarded)",
    r"^[ |]{0,8}(?:received|return-path|dkim-signature|x-waybill-ref|mime-version):",
    r"^on .{0,200} wrote:$",
)
# Advice that every notice of its kind carries, whatever went wrong.
BOILERPLATE = _any(
    r"for further assistance[\s\S]{0,200}?returned message\.",
    r"(?:we recommend contacting|please contact) [^.:]{0,150}[.:]",
    r"this message was created automatically[^.]{0,60}\.",
    r"^[ \t]{0,20}(?:subject|sent|date|to|from): .*",
)
# IronPort and Amazon SES put this before any refusal at all.
WRAPPER = _any(r"5\.\d\.0 - (?:unknown address error|other mail system problem) ")

"""Which rule decides a reply. The replies are in the manner of the providers' own."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.config.load import BadSetting, load_settings
from waybill_engine.config.refusals import DEAD_ADDRESS, Scope
from waybill_engine.failures.classify import OPENING, Classifier
from waybill_engine.failures.rules import RULES
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import Reply


def diagnose(stage, text, classifier=None, provider=None):
    reply = Reply(int(text[:3]), tuple(line[4:].encode() for line in text.split("\n")))
    return (classifier or Classifier()).diagnose(Result(Stage(stage), reply), provider)


CASES = """
rcpt    rate_limit      recipient       554 5.2.122 The recipient is over their hourly limit
message rate_limit      recipient       550 5.2.1 The user is receiving mail at a rate that is high
rcpt    rate_limit      sending_domain  550 Sender frequency limited
rcpt    content         message         550 5.2.0 Mail rejected. ofr_506
rcpt    sender          sending_domain  550 Invalid DNS MX or A/AAAA resource record
mail    sender          sending_domain  553 5.1.8 I couldn't find a mail exchanger for your domain
message content         message         554 5.6.0 Invalid address in Cc header
message sender          message         550 5.7.1 Your sending account is disabled
rcpt    sender          recipient       550 5.7.1 Your account is disabled
mail    reputation      source          553 5.7.2 [TSS09] Retrying will not succeed
rcpt    reputation      source          554 5.7.0 Blocked
message reputation      source          550 5.7.1 The IP you're using to send mail is not authorized
rcpt    rate_limit      source          451 4.7.500 Server busy
message content         message         550 5.7.1 This message is likely unsolicited mail
message reputation      sending_domain  550 5.7.1 Very low reputation of the sending domain
message reputation      source          550 5.7.1 Very low reputation of the sending IP address
message rate_limit      source          421 4.7.28 An unusual rate of mail from your IP address
message rate_limit      sending_domain  421 4.7.28 Unusual rate of mail from your DKIM domain
message authentication  sending_domain  550 5.7.515 It lacks the required authentication level
message policy          recipient       550 5.7.133 Sender not authenticated for group
rcpt    policy          recipient       550 Envelope blocked - User Entry
rcpt    policy          recipient       550 You are on the user's personal blacklist
rcpt    greylisting     recipient       451 Internal resource temporarily unavailable
message system          message         451 4.7.1 Service unavailable - try again later
rcpt    mailbox_unknown recipient       550 5.4.1 Recipient address rejected: Access denied
rcpt    policy          recipient       554 5.7.1 Recipient address rejected: Access denied
rcpt    mailbox_unknown recipient       550 Requested action not taken: mailbox unavailable
rcpt    policy          recipient       550 Mailbox unavailable or access denied
rcpt    policy          recipient       550 Access to this account is not allowed for your host
rcpt    policy          recipient       550 5.7.1 Recipient rejected: Relaying denied, unknown
rcpt    system          recipient       550 5.3.0 User lookup failed: LDAP server not found
rcpt    mailbox_full    recipient       550 5.2.2 Mailbox unavailable
rcpt    policy          recipient       550 5.7.513 Client host blocked using Customer Block list
rcpt    policy          recipient       421 Sender address blocked
rcpt    policy          recipient       550 Blocked
rcpt    mailbox_unknown recipient       550 5.1.1 No such user here (client IP address 192.0.2.1)
rcpt    mailbox_unknown recipient       550 #5.1.0 Address rejected.
rcpt    policy          recipient       550 5.2.1 Account temporarily disabled
"""


@pytest.mark.parametrize("case", CASES.strip().split("\n"))
def test_a_refusal_has_a_category_and_a_scope(case):
    stage, category, scope, reply = case.split(maxsplit=3)
    assert diagnose(stage, reply)[:2] == (category, scope)


def test_a_phrase_is_found_across_the_lines_of_a_reply():
    reply = "550-5.7.1 It has the very low reputation of the\n550 5.7.1 sending domain. - gsmtp"
    assert diagnose("message", reply).scope == "sending_domain"


WORDS = (
    "no such user unknown mailbox domain not found 5.1.1 5.1.2 5.1.10 invalid blocked ip".split()
)


@given(st.sampled_from([*OPENING, Stage.MAIL]), st.lists(st.sampled_from(WORDS)).map(" ".join))
def test_before_rcpt_no_words_can_blame_the_recipient(stage, text):
    diagnosis = diagnose(stage, f"550 {text}")
    assert diagnosis.category not in DEAD_ADDRESS and diagnosis.scope is not Scope.RECIPIENT


def test_each_rule_has_its_own_name():
    assert len({rule.name for rule in RULES}) == len(RULES)


def with_rules(tmp_path, text):
    (tmp_path / "settings.toml").write_text(text)
    return Classifier(load_settings(tmp_path / "settings.toml", {}).rules)


def test_an_operators_rule_comes_first_for_its_provider_and_not_before_rcpt(tmp_path):
    classifier = with_rules(
        tmp_path,
        """
        rules.is_gone = {pattern = '^550 .*E42', provider = "Google", category = "Mailbox Unknown"}
        rules.ours = {pattern = "no such user", category = "policy", scope = "sending-domain"}
        """,
    )
    gone = ("mailbox_unknown", "recipient", "rules.is_gone")
    assert diagnose("rcpt", "550 Error e42", classifier, "Google") == gone
    assert diagnose("rcpt", "550 Error e42", classifier, "Yahoo").rule == "unexplained"
    assert diagnose("mail", "550 Error e42", classifier, "Google").rule == "refused-at-mail"
    assert diagnose("rcpt", "550 No such user", classifier)[:2] == ("policy", "sending_domain")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('category = "policy"', "rules.x: pattern is required"),
        ('pattern = "(", category = "policy"', "rules.x.pattern: it is not a regular expression"),
        ('pattern = "a|", category = "policy"', "every reply"),
        ('pattern = "a", category = "spam"', "rules.x.category: must be one of"),
        ('pattern = "a", category = "policy", provider = "gogle"', "rules.x.provider"),
        ('pattern = "a", category = "mailbox_unknown", scope = "source"', "only be recipient"),
    ],
)
def test_a_bad_rule_is_refused_by_name(tmp_path, table, cause):
    with pytest.raises(BadSetting, match=cause):
        with_rules(tmp_path, f"rules.x = {{{table}}}")

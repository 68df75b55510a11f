import pytest

from waybill_engine.smtp.client import Stage

HELLO = """
    S: 220 mx.example.org
    C: EHLO mta.example.com
    S: 250-mx.example.org
    S: 250 PIPELINING
    C: MAIL FROM:<r@example.com>
    C: RCPT TO:<a@example.org>
    C: DATA"""

UP_TO_THE_DOT = f"""{HELLO}
    S: 250 Ok
    S: 250 Ok
    S: 354 Go on
    message"""


async def test_the_envelope_is_pipelined_and_the_connection_kept(dialogue):
    result = await dialogue(f"""{UP_TO_THE_DOT}
        S: 250 2.0.0 Queued
    """)
    assert result.delivered and dialogue.connection.reusable


async def test_a_refused_ehlo_falls_back_to_helo_and_lock_step(dialogue):
    result = await dialogue("""
        S: 220 mx.example.org
        C: EHLO mta.example.com
        S: 502 What?
        C: HELO mta.example.com
        S: 250 mx.example.org
        C: MAIL FROM:<r@example.com>
        S: 250
        C: RCPT TO:<a@example.org>
        S: 550 No such user
        C: RSET
        S: 250 Ok
    """)
    assert (result.code, result.stage) == (550, Stage.RCPT)


@pytest.mark.parametrize(
    ("needs", "parameters"),
    [
        ({}, "SIZE=20"),
        ({"eight_bit": True}, "SIZE=20 BODY=8BITMIME"),
        ({"eight_bit": True, "smtputf8": True}, "SIZE=20 BODY=8BITMIME SMTPUTF8"),
    ],
)
async def test_an_extension_is_asked_for_only_when_needed(dialogue, needs, parameters):
    script = f"""
        S: 220 mx.example.org
        C: EHLO mta.example.com
        S: 250-mx.example.org
        S: 250-size 10
        S: 250-8BITMIME
        S: 250 SMTPUTF8
        C: MAIL FROM:<r@example.com> {parameters}
        S: 552 5.3.4 Too big
        hang up
    """
    assert (await dialogue(script, **needs)).code == 552


@pytest.mark.parametrize("code", [550, 421])
async def test_a_refusal_survives_the_hang_up_that_follows_it(dialogue, code):
    result = await dialogue(f"""{HELLO}
        S: {code} Sender blocked
        hang up
    """)
    assert (result.code, result.stage) == (code, Stage.MAIL)
    assert not dialogue.connection.reusable


async def test_after_a_refusal_the_replies_are_drained_and_the_session_reset(dialogue):
    result = await dialogue(f"""{HELLO}
        S: 250 Ok
        S: 550 5.1.1 No such user
        S: 554 No valid recipients
        C: RSET
        S: 250 Ok
    """)
    assert (result.code, result.stage) == (550, Stage.RCPT)
    assert dialogue.connection.reusable


async def test_no_message_goes_to_a_server_that_refused_and_then_said_go_on(dialogue):
    result = await dialogue(f"""{HELLO}
        S: 250 Ok
        S: 450 Later
        S: 354 Go on
    """)
    assert result.code == 450 and not dialogue.connection.reusable


async def test_a_250_to_data_is_not_a_delivery(dialogue):
    result = await dialogue(f"""{HELLO}
        S: 250 Ok
        S: 250 Ok
        S: 250 Ok
    """)
    assert not result.delivered and not result.unknown and not dialogue.connection.reusable


async def test_the_reply_to_the_dot_may_take_nine_minutes(autojump_clock, dialogue):
    result = await dialogue(f"""{UP_TO_THE_DOT}
        wait: 540
        S: 250 At last
        hang up
    """)
    assert result.delivered


@pytest.mark.parametrize("ending", ["wait: 601", "hang up", "S: gibberish", "S: 354 Again?"])
async def test_without_a_proper_reply_to_the_dot_the_outcome_is_unknown(
    autojump_clock, dialogue, ending
):
    result = await dialogue(f"{UP_TO_THE_DOT}\n{ending}")
    assert result.unknown and not result.delivered and not dialogue.connection.reusable


async def test_a_time_out_names_its_stage_and_spoils_the_connection(autojump_clock, dialogue):
    result = await dialogue(f"""{HELLO}
        S: 250 Ok
        S: 250 Ok
        wait: 121
    """)
    assert (result.stage, result.unknown) == (Stage.DATA, False)
    assert "120s" in result.error and not dialogue.connection.reusable


async def test_a_554_greeting_ends_the_session(dialogue):
    result = await dialogue("S: 554 Not today")
    assert (result.code, result.stage) == (554, Stage.GREETING)


async def test_a_reply_is_decided_on_its_code_whatever_its_bytes(dialogue):
    result = await dialogue(f"{UP_TO_THE_DOT}\nS: 250 gr\xfc\xdfe \0")
    assert result.delivered and "\0" not in result.reply.text
    assert dialogue.transcript.lines[-1]["base64"] == "MjUwIGdy/N9lIAA="

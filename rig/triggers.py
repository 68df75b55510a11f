"""How a test makes Postfix or Exim refuse one message, at a stage of its choice.

A local part such as `defer-rcpt` names an action and a stage, and may be followed by `+label`.
It is the sender's for the stage `mail`, and the recipient's for the others. Waybill's sender is a
token, so a declared SIZE from `MAIL_SIZES` also works at `mail`.
"""

STAGES = ("mail", "rcpt", "data", "dot")

# After `drop` the server hangs up. After `busy` Postfix does, and Exim leaves that to the client.
REPLIES = {
    "defer": "451 4.3.0 Not this one now",
    "busy": "421 4.3.2 Not this one now",
    "refuse": "550 5.6.0 Not this one",
    "drop": "521 5.6.0 Not this one",
}

# Each range is all the numbers of five digits that have the same first digit.
MAIL_SIZES = {
    "defer": range(10_000, 20_000),
    "busy": range(20_000, 30_000),
    "refuse": range(30_000, 40_000),
    "drop": range(40_000, 50_000),
}

"""Loaded by schemathesis, so that no URL that it invents leads anywhere."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    # The stub DNS knows no invented name, but an invented IP address would not need it.
    if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
        case.body["url"] = "https://nowhere.invalid/"

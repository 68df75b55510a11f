"""Which changes of the settings a reload applies."""

from waybill_engine.config.load import load_settings
from waybill_engine.config.reloading import change_from

BASE = """
http.trusted_proxies = ["10.0.0.0/8"]
rules.a = {pattern = "one", category = "policy"}
rules.b = {pattern = "two", category = "policy"}
"""


def change(tmp_path, old, new):
    for name in ("one.pem", "two.pem"):
        (tmp_path / name).touch()
    read = []
    for text in (old, new):
        (tmp_path / "file").write_text(text.replace("DIR", str(tmp_path)))
        read.append(load_settings(tmp_path / "file", {}))
    return change_from(*read)


def test_the_same_file_changes_nothing(tmp_path):
    assert change(tmp_path, BASE, BASE)[1:] == ([], [])


def test_what_needs_a_restart_is_named_and_not_applied(tmp_path):
    more = 'secret = "new"\ndelivery.timeouts.tls = "1s"\ndestinations.google.max_rate = "1/s"'

    settings, applied, waiting = change(tmp_path, BASE, BASE + more)

    assert (applied, waiting) == (["destinations.google"], ["secret", "delivery.timeouts.tls"])
    assert settings.secret is None and settings.destinations["google"].max_rate.count == 1


def test_the_order_of_rules_is_a_change(tmp_path):
    assert change(tmp_path, BASE, "\n".join(BASE.splitlines()[::-1])).applied == ["rules"]


def test_a_certificate_can_move_but_tls_cannot_come_or_go(tmp_path):
    new = 'smtp.tls_cert = "DIR/two.pem"\nhttp.tls_cert = "DIR/two.pem"'

    found = change(tmp_path, 'smtp.tls_cert = "DIR/one.pem"', new)

    assert found[1:] == (["smtp.tls_cert"], ["http.tls_cert"])

"""From an endpoint's URL to what is dialled, and what stands in the request."""

import pytest

from waybill_engine.webhooks.targets import Target


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("https://example.org", (True, "example.org", 443, "/")),
        ("http://example.org?a=1", (False, "example.org", 80, "/?a=1")),
        ("HTTPS://Example.ORG:8443/Hook#part", (True, "example.org", 8443, "/Hook")),
        ("https://bücher.example/für", (True, "xn--bcher-kva.example", 443, "/f%C3%BCr")),
        ("https://example.org/a%20b?c=%2F&d", (True, "example.org", 443, "/a%20b?c=%2F&d")),
        ("http://127.0.0.1:8080/", (False, "127.0.0.1", 8080, "/")),
        ("http://[2001:DB8:0::1]/", (False, "2001:db8::1", 80, "/")),
    ],
)
def test_a_url_is_brought_to_its_normal_form(url, target):
    assert Target.parse(url) == target


@pytest.mark.parametrize(
    ("url", "authority"),
    [
        ("https://example.org:443/", "example.org"),
        ("http://example.org:80/", "example.org"),
        ("https://example.org:80/", "example.org:80"),
        ("http://example.org:443/", "example.org:443"),
        ("http://example.org:8080/", "example.org:8080"),
        ("https://[2001:db8::443]/", "[2001:db8::443]"),
    ],
)
def test_the_authority_omits_only_the_schemes_own_port(url, authority):
    assert Target.parse(url).authority == authority


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("https://example.org/a b", "a space"),
        ("https://example.org/\r\nHost:example.net", "a control character"),
        ("example.org/hook", "must start with"),
        ("ftp://example.org/", "must start with"),
        ("https:///hook", "a host"),
        ("https://ann:secret@example.org/", "a user name"),
        ("https://@example.org/", "a user name"),
        ("https://[2001:db8::1%25eth0]/", "a zone"),
        ("https://example.org:0/", "port 0"),
        ("https://example.org:65536/", "out of range"),
    ],
)
def test_a_bad_url_is_refused_with_the_reason(url, complaint):
    with pytest.raises(ValueError, match=complaint):
        Target.parse(url)

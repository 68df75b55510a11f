"""Whatever was accepted can be read back, and its attachments downloaded."""

import re
from urllib.parse import unquote

import pytest

MIXED = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n"


@pytest.fixture
def read_back(shop, mx, domain):
    """Submit a message. Return its content, and the download of each attachment by its name."""

    def submit(raw):
        with shop.node.smtp("submission") as client:
            client.login("anyone", shop.account.key)
            client.mail(shop.address)
            client.rcpt(f"a@{domain}")
            code, reply = client.data(f"From: {shop.address}\r\n".encode() + raw)
        assert code == 250, reply
        message = shop.settled(re.search(r"msg_[\w-]+", reply.decode())[0])
        assert message["recordIntact"]
        files = {}
        for file in message["content"]["attachments"]:
            path = f"/v1/messages/{message['id']}/attachments/{file['id']}"
            answer = shop.request("GET", path).raise_for_status()
            assert unquote(answer.headers["Content-Disposition"]).endswith(file["filename"])
            assert len(answer.content) == file["sizeBytes"]
            files[file["filename"]] = answer.content
        return message["content"], files

    return submit


def mixed(*parts):
    return MIXED + b"".join(b"--b\r\n%s\r\n" % part for part in parts) + b"--b--\r\n"


def test_odd_file_names_read_and_the_record_names_the_one_that_cannot(read_back):
    content, files = read_back(
        mixed(
            b"Content-Disposition: attachment; filename*=utf-8''a.pdf; filename*0=a.pdf\r\n\r\n1",
            b"Content-Type: application/pdf; name*=idna''%FF\r\n\r\n2",
            'Content-Type: application/pdf; name="März.pdf"\r\n\r\n3'.encode(),
        )
    )

    assert files == {"a.pdf": b"1", "\ufffd": b"2", "März.pdf": b"3"}
    assert content["notShown"] == ['The attachment "\ufffd" has a name that could not be decoded.']


@pytest.mark.parametrize("depth", [0, 300])
def test_an_enclosed_message_downloads_with_its_exact_bytes(read_back, depth):
    enclosing = b"Content-Type: message/rfc822\r\n\r\n"
    inner = enclosing * depth + b"Subject:   odd \r\n\tfolding\r\nx-a:b\r\n\r\nFrom me\r\n"

    content, files = read_back(mixed(enclosing + inner))

    assert (files, content["notShown"]) == ({"attachment": inner}, [])


def test_mail_that_is_nested_too_deeply_reads_and_says_so(read_back):
    level = b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n"

    content, files = read_back(b"".join(level % (n, n) for n in range(800)) + b"\r\ndeep\r\n")

    assert "nested too deeply" in content["notShown"][0]
    assert b"deep" in files["attachment"]


def test_text_on_both_sides_of_a_picture_is_read_each_in_its_charset(read_back):
    content, files = read_back(
        mixed(
            "Content-Type: text/plain; charset=windows-31j\r\n\r\n①髙橋".encode("cp932"),
            b"Content-Type: image/png\r\nContent-Disposition: inline; filename=a.png\r\n\r\nPNG",
            "Content-Type: text/plain; charset=gb2312\r\n\r\n朱镕基".encode("gbk"),
        )
    )

    assert (content["text"], content["notShown"]) == ("①髙橋\n朱镕基", [])
    assert files == {"a.png": b"PNG"}

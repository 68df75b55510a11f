import socket
from contextlib import ExitStack

import pytest

from rig.certificates import issue
from rig.policy_host import PolicyHost, response
from rig.transport import TRUSTED


@pytest.fixture(scope="module")
def trust(tmp_path_factory):
    """The `delivery` settings that trust our authority and find our policy hosts."""
    file = tmp_path_factory.mktemp("trust") / "ca.pem"
    file.write_bytes(TRUSTED.pem)
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield {"ca_file": str(file), "mta_sts_port": holder.getsockname()[1]}


@pytest.fixture(scope="module")
def shop(running_node, trust, new_sender):
    """A sender whose node asks more of any domain with an MX under `required` or `verified`."""
    destinations = {
        "required": {"mx_suffix": ["required.example.net"], "require_tls": True},
        "verified": {"mx_suffix": ["verified.example.net"], "verify_tls": True},
    }
    changes = {"delivery": trust, "destinations": destinations}
    with running_node(changes) as node:
        yield new_sender(node)


@pytest.fixture
def publish(dns, domain, trust, new_address):
    with ExitStack() as stack:

        def start(text, ttl=300):
            tls = issue(f"mta-sts.{domain}", TRUSTED).served()
            web = PolicyHost(new_address(), trust["mta_sts_port"], tls, response(text))
            dns.set(f"mta-sts.{domain}", "A", web.host)
            dns.set_txt(f"_mta-sts.{domain}", "v=STSv1; id=one", ttl=ttl)
            return stack.enter_context(web)

        yield start


@pytest.fixture
def host(domain):
    return f"mx1.{domain}"


@pytest.fixture
def sign(dns, domain, host, smtp_port):
    """Sign the domain and an MX, with these TLSA records. Gives the name of the records."""

    def make(*records, host=host, ttl=300):
        name = f"_{smtp_port}._tcp.{host}"
        dns.set(name, "TLSA", *records, ttl=ttl)
        for each in (domain, host, name):
            dns.secure(each)
        return name

    return make

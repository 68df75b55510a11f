"""Ways to break an invariant on purpose, each of which the audit must notice."""

from collections.abc import Callable

from bench.faults.clients import Clients, message
from bench.faults.site import DOMAINS, Site


def _loss(site: Site, clients: Clients) -> None:
    """Acknowledge a message whose queue row is gone."""
    account, recipient = site.accounts[0], f"lost@{DOMAINS[0]}"
    database = site.pair.database
    database.query(
        "create function swallow() returns trigger language plpgsql as 'begin return null; end'"
    )
    database.query(
        "create trigger swallow before insert on queue for each row execute function swallow()"
    )
    reply = site.nodes[0].request(
        "POST", "/v1/emails", account.key, json=message(account, recipient)
    )
    clients.acknowledged[recipient] = account, reply.raise_for_status().json()["id"]
    database.query("drop trigger swallow on queue")


def _duplicate(site: Site, clients: Clients) -> None:
    """Queue a delivered message again, with nothing in its waybill to say why."""
    site.pair.database.query(
        """
        with undone as (
            update statuses set status = 'queued' where (account, id) = (
                select account, id from statuses where status = 'delivered' and attempts = 1 limit 1
            ) returning account, id
        )
        insert into queue (due_at, since, account, id, size, priority, domain)
        select now(), now(), account, id, 1000, 0, split_part(recipient, '@', 2)
        from undone join messages using (account, id)
        """
    )
    site.pair.cut_connections()  # a node that reconnects looks over the whole queue


def _tail(site: Site, clients: Clients) -> None:
    """Put a message's event behind the tails' cursors, and outside the webhooks' outbox."""
    site.pair.database.query(
        "update events set message = id where seq = 1 and account = 1", triggers=False
    )


def _chain(site: Site, clients: Clients) -> None:
    site.pair.database.query(
        "update events set detail = '{}' where seq = 1 and account = 2", triggers=False
    )


def _exit(site: Site, clients: Clients) -> None:
    site.nodes[-1].kill()


SABOTAGE: dict[str, Callable[[Site, Clients], None]] = {
    "loss": _loss,
    "duplicate": _duplicate,
    "tail": _tail,
    "chain": _chain,
    "exit": _exit,
}

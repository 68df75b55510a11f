"""A node whose own machine or database is in trouble stays up, and says why it is not ready."""

import os
import shutil
import signal
from contextlib import suppress

from rig.postgres import Database
from rig.waiting import wait_for


def wait_until_unready(node, why):
    def shown():
        answer = node.request("GET", "/readyz")
        return answer.status_code == 503 and why in answer.text

    wait_for(shown, f"/readyz to say {why!r}")


def postmaster(node):
    return int((node.directory / "data/postgres/data/postmaster.pid").read_text().split()[0])


def test_a_database_that_refuses_new_connections_shows(start_node, database):
    node, cluster = start_node(), Database(database.directory, "postgres")

    cluster.query(f"alter database {database.name} allow_connections false")
    wait_until_unready(node, "new connection")

    cluster.query(f"alter database {database.name} allow_connections true")
    node.wait_until_ready()


def test_checkpoints_that_cannot_be_written_show(start_node, new_sender):
    node = start_node()
    shutil.rmtree(place := node.directory / "data/checkpoints", ignore_errors=True)
    place.touch()

    new_sender(node, test=True).attempt("a@example.org")

    wait_until_unready(node, "writing checkpoints")
    assert "Traceback" in node.log and node.stop() == 0


def test_the_embedded_cluster_is_made_private_and_never_made_again(new_node):
    node = new_node(database_url=None)
    (directory := node.directory / "data/postgres").mkdir(parents=True)
    directory.chmod(0o755)
    node.start()
    assert directory.stat().st_mode & 0o777 == 0o700

    pid = postmaster(node)
    (directory / "data").rename(node.directory / "gone")
    os.kill(pid, signal.SIGQUIT)

    wait_until_unready(node, "vanished")
    assert node.stop() == 0 and not (directory / "data").exists()


def test_sigterm_ends_a_node_whose_embedded_database_is_frozen(start_node):
    node = start_node(database_url=None, delivery={"drain": "1s"}, webhooks={"timeout": "1s"})
    cluster = Database(node.directory / "data/postgres", "postgres")
    others = cluster.query("select pid from pg_stat_activity where pid <> pg_backend_pid()")
    frozen = [postmaster(node), *(pid for (pid,) in others)]

    def send(number):
        for pid in frozen:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        assert node.stop() == 0
    finally:
        send(signal.SIGCONT)
    pid_file = node.directory / "data/postgres/data/postmaster.pid"
    wait_for(lambda: not pid_file.exists(), "the database to stop once it thaws")

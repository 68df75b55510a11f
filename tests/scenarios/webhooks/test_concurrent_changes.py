from concurrent.futures import ThreadPoolExecutor

from rig.waiting import wait_for

WAITING = (
    "select count(*) from pg_stat_activity where wait_event_type = 'Lock' and query ~ 'set url'"
)


def test_two_changes_at_once_both_hold(start_node, new_sender, database):
    sender = new_sender(start_node(webhooks={"allow_networks": ["127.0.0.0/8"]}), test=True)
    hook = sender.request("POST", "/v1/webhooks", json={"url": f"{sender.node.url}/old"}).json()
    path, url = f"/v1/webhooks/{hook['id']}", f"{sender.node.url}/new"

    with ThreadPoolExecutor() as pool, database.connect() as holder, holder.transaction():
        holder.execute("select from endpoints for update")
        for change in ({"url": url}, {"status": "disabled"}):
            pool.submit(sender.request, "PATCH", path, json=change)
        wait_for(lambda: database.value(WAITING) == 2, "both to have read the endpoint")

    hook = sender.request("GET", path).json()
    assert (hook["url"], hook["status"]) == (url, "disabled")

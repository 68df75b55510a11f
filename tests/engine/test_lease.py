import trio

from rig.waiting import wait_for
from waybill_engine.lease import LeaseKeeper
from waybill_storage.db.database import open_database
from waybill_storage.db.migrate import migrate
from waybill_storage.db.notifications import Notifications


async def test_the_lease_outlasts_a_blocked_loop_but_not_a_hung_one(database):
    async with open_database(database.url) as pool, trio.open_nursery() as nursery:
        await migrate(pool)
        keeper = LeaseKeeper(pool, Notifications(pool), "test", 2)
        await nursery.start(keeper.run)
        lease, first_deadline = keeper.current, keeper.current.deadline

        # `wait_for` blocks, so the loop does not run again in this test.
        wait_for(lambda: trio.current_time() > first_deadline, "the first term to end")
        assert lease.valid and database.value("select expires_at > now() from nodes")

        wait_for(lambda: database.value("select expires_at < now() from nodes"), "the lease to end")
        assert not lease.valid
        nursery.cancel_scope.cancel()

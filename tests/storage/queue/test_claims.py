"""The order in which claimed mail reaches the scheduler."""

from waybill_storage.queue.claims import Claim, Lane, in_turns


def test_claims_follow_the_order_in_which_their_lanes_were_dealt():
    old, new, empty = (Lane(account, 0, "example.org") for account in (1, 2, 3))
    on_disk = [Claim(lane, n, 0, 0) for n, lane in enumerate([old, old, old, new, new])]

    assert [claim.id for claim in in_turns(on_disk, [new, empty, old])] == [3, 0, 4, 1, 2]

from waybill_engine.scheduler.lanes import RoundRobin, Timetable
from waybill_storage.queue.claims import Lane


def lane(account, domain):
    return Lane(account, 0, domain)


def test_an_account_with_many_lanes_gets_no_more_than_one_with_few():
    turns = RoundRobin()
    for each in [lane(1, "a"), lane(1, "b"), lane(1, "c"), lane(2, "a")]:
        turns.add(each)
    dealt = turns.deal(6, lambda lane: True)
    assert dealt == {lane(1, "a"): 1, lane(1, "b"): 1, lane(1, "c"): 1, lane(2, "a"): 3}


def test_a_lane_at_its_limit_is_passed_over():
    turns = RoundRobin()
    turns.add(lane(1, "full"))
    assert not turns.deal(4, lambda lane: lane.domain != "full")
    turns.add(lane(1, "open"))
    assert turns.deal(4, lambda lane: lane.domain != "full") == {lane(1, "open"): 4}


def test_a_lane_is_due_once_at_the_earliest_time_given():
    timetable = Timetable()
    for time in [*range(1000, 4, -1), 7]:
        timetable.add(lane(1, "a"), time)
    assert list(timetable.pop_due(4)) == []
    assert list(timetable.pop_due(5)) == [lane(1, "a")]
    assert list(timetable.pop_due(2000)) == []

-- Mail that waits, without an attempt, because its destination refuses its sender.

alter table queue add column postponed text;  -- what it waits for, in words

-- Claim up to counts[i] due messages from each lanes[i], and `most` in all. The last rows, which
-- have no id, say how long each lane has to wait for its next message.
create or replace function claim(
    claimant uuid, claim_epoch bigint, lanes text[], counts integer[], most integer default null
)
returns table (lane text, id uuid, size integer, seconds float8)
language plpgsql set plan_cache_mode = force_generic_plan as $$
begin
    perform from nodes n where n.id = claimant and n.epoch = claim_epoch and not n.dead for share;
    if found then
        return query
        update queue q set node = claimant, postponed = null
        where q.ctid = any (array(
            select due.ctid
            from unnest(lanes, counts) as wanted (lane, count),
                 lateral (
                     select w.ctid from queue w
                     where w.lane = wanted.lane and w.node is null and w.hold is null and w.due_at <= now()
                     order by w.due_at
                     limit wanted.count
                     for update skip locked
                 ) due
            limit most
        ))
        returning q.lane collate "default", q.id, q.size, -seconds_until(q.since);
    end if;

    return query
    select wanted.lane, null::uuid, null::integer, lane_wait(wanted.lane)
    from unnest(lanes) as wanted (lane);
end $$;

-- Make the due mail at the head of a lane wait, so that other senders' mail can pass it. The newest
-- message falls due first, because it is the most likely to differ from those that were refused.
create or replace function postpone(
    name text, sending_domain text, seconds float8, reason text, most integer
) returns void language plpgsql as $$
begin
    update queue q
    set postponed = reason, due_at = now() + make_interval(secs => seconds) + (now() - since) / 1e6
    where ctid = any (array(
        select ctid from queue
        where lane = name and node is null and hold is null and due_at <= now()
        order by due_at limit most for update skip locked
    )) and (sending_domain is null or sending_domain = (
        select split_part(sender, '@', -1) from messages m where m.account = q.account and m.id = q.id
    ));
    perform announce_lane(name, now() + make_interval(secs => seconds));
end $$;

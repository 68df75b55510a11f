-- The queue: waking schedulers, claiming mail, and giving claims back.

-- Waits are given in seconds from now, so that no node's clock need agree with this one.
create or replace function seconds_until(due_at timestamptz) returns float8 language sql stable
return extract(epoch from due_at - now())::float8;

create or replace function announce_lane(lane text, due_at timestamptz) returns void language sql as $$
    select pg_notify('waybill', format('lane %s %s', seconds_until(due_at), lane))
$$;

create or replace function lane_wait(name text) returns float8 language sql stable as $$
    select seconds_until(due_at) from queue
    where lane = name and node is null and hold is null
    order by due_at
    limit 1
$$;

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

-- Give back a node's claims, except those in `keep` and those with an open attempt.
create or replace function release_claims(claimant uuid, new_epoch bigint, keep uuid[]) returns void
language plpgsql as $$
declare
    released record;
begin
    -- These wait for any claim or attempt that is being written, so that the update sees it.
    update nodes set epoch = greatest(epoch, new_epoch) where id = claimant;
    perform from queue where node = claimant order by id for update;

    for released in
        with freed as (
            update queue q set node = null
            where q.node = claimant
              and q.id not in (select unnest(keep))
              and (select s.status from statuses s where s.account = q.account and s.id = q.id)
                  = 'queued'
            returning q.source, q.lane, q.priority
        )
        select source, lane, count(*) as claims, count(*) filter (where priority = 0) as urgent
        from freed group by source, lane order by source
    loop
        -- What was claimed and not tried does not count against a daily cap.
        update sources
        set sent = greatest(sent - released.claims, 0), spent = false,
            sent_urgent = greatest(sent_urgent - released.urgent, 0)
        where name = released.source and day = current_date and sent > 0;
        perform announce_lane(released.lane, now());
    end loop;
end $$;

-- Schedulers then give back what they have not started, and look at every lane afresh.
create or replace function announce_review() returns trigger language plpgsql as $$
begin
    notify waybill, 'review';
    return null;
end $$;

create or replace trigger announce after insert or delete on holds
    for each row execute function announce_review();

create or replace trigger announce after update of disabled on sources
    for each row execute function announce_review();

create or replace trigger announce_new after insert on sources
    for each row when (new.disabled) execute function announce_review();

create or replace trigger announce after update of dead on nodes
    for each row when (new.dead and not old.dead) execute function announce_review();

-- Spread a lane's due mail over other sources, and tell how long the lane must wait for more.
create or replace function move_lane(name text, others text[], most integer) returns float8
language plpgsql as $$
declare
    lanes text[];
begin
    with moved as (
        update queue set source = others[1 + abs(hashtext(id::text) % cardinality(others))]
        where ctid = any (array(
            select ctid from queue
            where lane = name and node is null and hold is null and due_at <= now()
            order by due_at limit most for update skip locked
        ))
        returning lane
    )
    select array_agg(distinct lane) into lanes from moved;
    perform announce_lane(lane, now()) from unnest(lanes) lane;
    return lane_wait(name);
end $$;

-- `claim`, for lanes of one source that may send only `cap` messages in a UTC day. With
-- `urgent_only`, the lanes are transactional, and other mail does not count against them.
create or replace function claim_under_cap(
    claimant uuid, claim_epoch bigint, lanes text[], counts integer[], source text, cap integer,
    urgent_only boolean default false
) returns table (lane text, id uuid, size integer, seconds float8) language plpgsql as $$
declare
    used integer;
    urgent integer;
begin
    perform from nodes n where n.id = claimant for share;  -- in the order of `release_claims`
    insert into sources as s (name) values (source)
    on conflict (name) do update
    set sent = case when s.day = current_date then s.sent else 0 end, day = current_date,
        sent_urgent = case when s.day = current_date then s.sent_urgent else 0 end
    returning sent, sent_urgent into used, urgent;
    for lane, id, size, seconds in
        select * from claim(
            claimant, claim_epoch, lanes, counts,
            greatest(cap - case when urgent_only then urgent else used end, 0)
        )
    loop
        used := used + (id is not null)::integer;
        urgent := urgent + (id is not null and split_part(lane, ' ', 2) = '0')::integer;
        return next;
    end loop;
    update sources set sent = used, sent_urgent = urgent, spent = used >= cap where name = source;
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

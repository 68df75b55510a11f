-- Unsettled mail, and the leases of the nodes that claim it.

create table nodes (
    id uuid primary key,
    name text not null,
    expires_at timestamptz not null,
    dead boolean not null default false,
    epoch bigint not null default 0  -- a claim sent in an earlier epoch takes nothing
) with (fillfactor = 20);

create table queue (
    due_at timestamptz not null,
    since timestamptz not null,  -- when it was first due, from which its age counts
    account integer not null,
    id uuid not null,
    node uuid,
    size integer not null,
    priority smallint not null,
    hold integer,                -- set aside until this hold is lifted
    domain text not null,
    pool text not null default 'default',
    source text not null default 'default',
    lane text collate "C" not null generated always as (
        account::text || ' ' || priority::text || ' ' || domain || ' ' || pool || ' ' || source
    ) stored,
    primary key (account, id)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
create index queue_by_lane on queue (lane, due_at) where node is null and hold is null;
create index queue_by_node on queue (node) where node is not null;
create index queue_by_hold on queue (hold) where hold is not null;

-- The earliest waiting message of each lane, found with one probe of the index for each.
create recursive view lane_heads (lane, due_at) as
    (select lane, due_at from queue where node is null and hold is null
     order by lane, due_at limit 1)
    union all
    select next.* from lane_heads head, lateral (
        select lane, due_at from queue
        where node is null and hold is null and lane > head.lane
        order by lane, due_at limit 1
    ) next;

-- Waits are given in seconds from now, so that no node's clock need agree with this one.
create function seconds_until(due_at timestamptz) returns float8 language sql stable
return extract(epoch from due_at - now())::float8;

create function announce_lane(lane text, due_at timestamptz) returns void language sql as $$
    select pg_notify('waybill', format('lane %s %s', seconds_until(due_at), lane))
$$;

create function lane_wait(name text) returns float8 language sql stable as $$
    select seconds_until(due_at) from queue
    where lane = name and node is null and hold is null
    order by due_at
    limit 1
$$;

-- Claim up to counts[i] due messages from each lanes[i], and `most` in all. The last rows, which
-- have no id, say how long each lane has to wait for its next message.
create function claim(
    claimant uuid, claim_epoch bigint, lanes text[], counts integer[], most integer default null
)
returns table (lane text, id uuid, size integer, seconds float8)
language plpgsql set plan_cache_mode = force_generic_plan as $$
begin
    perform from nodes n where n.id = claimant and n.epoch = claim_epoch and not n.dead for share;
    if found then
        return query
        update queue q set node = claimant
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
create function release_claims(claimant uuid, new_epoch bigint, keep uuid[]) returns void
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
            returning q.source, q.lane
        )
        select source, lane, count(*) as claims from freed group by source, lane order by source
    loop
        -- What was claimed and not tried does not count against a daily cap.
        update sources set sent = greatest(sent - released.claims, 0), spent = false
        where name = released.source and day = current_date and sent > 0;
        perform announce_lane(released.lane, now());
    end loop;
end $$;

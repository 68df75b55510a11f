-- Who serves each destination, which sources may send, and what an operator has paused.

-- One node at a time serves a destination from a source, so its limits hold across the cluster.
create table destinations (
    name text not null,
    source text not null,
    node uuid references nodes on delete set null,
    width integer,             -- the connections that the window allows now
    most_width integer,
    cause text,                -- why it is narrowed or suspended, fit for any account to read
    suspended_until timestamptz,
    last_error text,           -- for the operator alone: it answered some account's message
    updated_at timestamptz not null default now(),
    primary key (name, source)
) with (fillfactor = 50);

create table placements (
    domain text primary key,
    destination text not null,
    limits text not null,
    hosts text not null default '',  -- with commas between them
    updated_at timestamptz not null default now()
);

create table sources (
    name text primary key,
    disabled boolean not null default false,
    day date not null default current_date,
    sent integer not null default 0,  -- on that day, counted only under a cap
    spent boolean not null default false
) with (fillfactor = 20);

-- Mail is held if it matches every column that is not null.
create table holds (
    id integer primary key generated always as identity,
    reason text not null check (reason in ('paused', 'suspended', 'guard')),
    account integer references accounts on delete cascade,
    key_id uuid,
    tag text,
    destination text,
    created_at timestamptz(3) not null default now(),
    unique nulls not distinct (reason, account, key_id, tag, destination)
);

-- Schedulers then give back what they have not started, and look at every lane afresh.
create function announce_review() returns trigger language plpgsql as $$
begin
    notify waybill, 'review';
    return null;
end $$;

create trigger announce after insert or delete on holds
    for each row execute function announce_review();
create trigger announce after update of disabled on sources
    for each row execute function announce_review();
create trigger announce_new after insert on sources
    for each row when (new.disabled) execute function announce_review();
create trigger announce after update of dead on nodes
    for each row when (new.dead and not old.dead) execute function announce_review();

-- A name stands for a recipient domain, a provider, or any one MX host.
create function goes_to(domain text, name text) returns boolean language sql stable as $$
    select $1 = lower($2) or exists (
        select from placements p
        where p.domain = $1
          and lower($2) = any (string_to_array(lower(p.destination) || ',' || p.hosts, ','))
    )
$$;

create function covers(h holds, account integer, key_id uuid, tags text[], domain text)
returns boolean language sql stable as $$
    select (h.account is null or h.account = $2) and (h.key_id is null or h.key_id = $3)
       and (h.tag is null or h.tag = any ($4))
       and (h.destination is null or goes_to($5, h.destination))
$$;

create function hold_on(account integer, key_id uuid, tags text[], domain text)
returns table (id integer, reason text) language sql stable as $$
    select h.id, h.reason from holds h
    where covers(h, $1, $2, $3, $4)
    order by h.id
    limit 1
$$;

-- Take held mail out of the head of a lane, so that the rest can pass.
create function set_aside(name text, most integer) returns void language plpgsql as $$
begin
    perform from holds for share;  -- so that none is lifted before its mail is marked
    update queue q set hold = held.hold
    from (
        select w.account, w.id, h.id as hold
        from (
            select account, id, domain from queue
            where lane = name and node is null and hold is null
            order by due_at limit most for update skip locked
        ) w,
        lateral (select * from messages where account = w.account and id = w.id limit 1) m,
        hold_on(m.account, m.key_id, m.tags, w.domain) h
    ) held
    where q.account = held.account and q.id = held.id;
end $$;

-- Mail that fell due under a hold starts its age again, so that the hold costs it no retries.
create function free_held_mail() returns trigger language plpgsql as $$
begin
    update queue set since = now()
    where ctid = any (array(  -- what no node has set aside yet
        select q.ctid from queue q
        where q.hold is null and q.due_at <= now()
          and (old.account is null or q.account = old.account)
          and (select covers(old, m.account, m.key_id, m.tags, q.domain)
               from messages m where m.account = q.account and m.id = q.id)
        for update skip locked
    ));
    update queue set hold = null, since = case when due_at <= now() then now() else since end
    where hold = old.id;
    return null;
end $$;

create trigger free after delete on holds for each row execute function free_held_mail();

-- Spread a lane's due mail over other sources, and tell how long the lane must wait for more.
create function move_lane(name text, others text[], most integer) returns float8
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

-- `claim`, for lanes of one source that may send only `cap` messages in a UTC day.
create function claim_under_cap(
    claimant uuid, claim_epoch bigint, lanes text[], counts integer[], source text, cap integer
) returns table (lane text, id uuid, size integer, seconds float8) language plpgsql as $$
declare
    used integer;
begin
    perform from nodes n where n.id = claimant for share;  -- in the order of `release_claims`
    insert into sources as s (name) values (source)
    on conflict (name) do update
    set sent = case when s.day = current_date then s.sent else 0 end, day = current_date
    returning sent into used;
    for lane, id, size, seconds in
        select * from claim(claimant, claim_epoch, lanes, counts, greatest(cap - used, 0))
    loop
        used := used + (id is not null)::integer;
        return next;
    end loop;
    update sources set sent = used, spent = used >= cap where name = source;
end $$;

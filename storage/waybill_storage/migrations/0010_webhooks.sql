-- Webhooks. The outbox is written in the transaction of the events that it refers to.

create table endpoints (
    account integer not null references accounts,
    id uuid not null unique,
    url text not null,
    types text[] not null,
    status text not null default 'active' check (status in ('active', 'disabled')),
    sealed_secret bytea not null,
    sealed_old_secret bytea,
    rotated_at timestamptz,
    failing_since timestamptz,
    node uuid references nodes on delete set null,  -- one node at a time calls an endpoint
    primary key (account, id)
);

create table outbox (
    seq bigint not null,
    at timestamptz(3) not null,
    account integer not null,
    id uuid not null,
    expired boolean not null default false,  -- an endpoint went before its final attempt
    type text not null,
    primary key (account, id)
);

-- What is still to be sent. A row goes with its final attempt.
create table deliveries (
    due_at timestamptz not null,
    endpoint uuid not null,
    id uuid not null,
    account integer not null,
    attempts integer not null default 0,  -- with those of earlier rounds
    failures integer not null default 0,  -- in this round
    replayed boolean not null default false,
    primary key (account, id, endpoint)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
create index deliveries_by_endpoint on deliveries (endpoint, due_at, id);

create table calls (
    at timestamptz(3) not null,
    id uuid not null,
    endpoint uuid not null,
    account integer not null,
    number integer not null,
    latency_ms integer not null,
    code smallint,
    replayed boolean not null,
    status text not null check (status in ('success', 'failed', 'failed-permanent', 'dead-letter')),
    error text,
    primary key (account, id, endpoint, number)
);

create index events_by_time on events using brin (at) with (autosummarize = on);

create function post_notices(notices notice[]) returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    wanted uuid[];
begin
    with matches as (
        select n.*, p.id as endpoint from unnest(notices) n
        join endpoints p on p.account = n.account and p.status = 'active' and n.type = any (p.types)
    ), posted as (
        insert into outbox (seq, at, account, id, type)
        select distinct seq, at, account, id, type from matches
    ), queued as (
        insert into deliveries (due_at, endpoint, id, account)
        select now(), endpoint, id, account from matches
    )
    select array_agg(distinct endpoint) into wanted from matches;
    perform pg_notify('waybill', 'webhook ' || endpoint) from unnest(wanted) endpoint;
end $$;

-- Queue notices again. One that is still on its way to an endpoint starts over at once.
create function replay_notices(notices notice[], targets uuid[]) returns integer
language plpgsql as $$
declare
    enqueued integer;
begin
    perform from endpoints where id = any (targets) order by id for share;
    insert into outbox (seq, at, account, id, type)
    select seq, at, account, id, type from unnest(notices) order by id
    on conflict (account, id) do update set expired = false;
    insert into deliveries (due_at, endpoint, id, account, attempts, replayed)
    select now(), p.id, n.id, n.account, (
        select coalesce(max(number), 0) from calls c
        where c.account = n.account and c.id = n.id and c.endpoint = p.id
    ), true
    from unnest(notices) n join endpoints p on p.account = n.account
    where p.id = any (targets) and p.status = 'active' order by n.id
    on conflict (account, id, endpoint) do update set due_at = now(), failures = 0, replayed = true;
    get diagnostics enqueued = row_count;
    perform pg_notify('waybill', 'webhook ' || endpoint) from unnest(targets) endpoint;
    return enqueued;
end $$;

create function endpoint_changed() returns trigger language plpgsql as $$
declare
    owner integer := coalesce(new.account, old.account);
begin
    -- With the head locked, no event can be on its way to the endpoint as it was.
    perform from chain_heads where account = owner for update;
    update chain_heads set has_endpoints = exists (
        select from endpoints where account = owner and status = 'active'
    ) where account = owner;
    if new.status is distinct from 'active' then
        with dropped as (delete from deliveries where endpoint = old.id returning id)
        update outbox set expired = true where account = owner and id in (select id from dropped);
    end if;
    perform pg_notify('waybill', 'webhook ' || coalesce(new.id, old.id) || ' changed');
    return null;
end $$;

create trigger changed after insert or delete or update of url, types, status, sealed_secret
    on endpoints for each row execute function endpoint_changed();

create type finished_call as (
    id uuid, number integer, at timestamptz, latency_ms integer, code smallint, replayed boolean,
    status text, error text, retry_in float8, due_at timestamptz
);

-- Safe to repeat. Tells for how many seconds the endpoint has had no success.
create function record_calls(owner integer, target uuid, finished finished_call[]) returns float8
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    working boolean := exists (select from unnest(finished) f where f.status = 'success');
    since timestamptz;
begin
    update endpoints set failing_since = case when not working then coalesce(failing_since, now()) end
    where id = target returning failing_since into since;
    insert into calls
    select at, id, target, owner, number, latency_ms, code, replayed, status, error
    from unnest(finished) on conflict do nothing;
    -- A replay that came while the call was open is still owed a call of its own.
    update deliveries d set attempts = f.number from unnest(finished) f
    where d.account = owner and d.id = f.id and d.endpoint = target and d.attempts < f.number
      and d.due_at <> f.due_at;
    update deliveries d
    set attempts = f.number, failures = failures + 1,
        due_at = now() + make_interval(secs => f.retry_in)
    from unnest(finished) f
    where d.account = owner and d.id = f.id and d.endpoint = target and d.attempts < f.number
      and f.retry_in is not null;
    delete from deliveries d using unnest(finished) f
    where d.account = owner and d.id = f.id and d.endpoint = target and d.attempts < f.number;
    return coalesce(-seconds_until(since), 0);
end $$;

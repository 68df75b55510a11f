-- The webhook outbox.

-- Whether an event is about a message in these streams and from these domains. Null allows any.
create or replace function within_ties(owner integer, place bigint, streams text[], domains text[])
returns boolean language sql stable as $$
    select exists (
        select from events e,
            lateral (select * from messages where account = e.account and id = e.message limit 1) m
        where e.account = $1 and e.seq = $2 and ($3 is null or m.stream = any ($3))
          and ($4 is null or split_part(m.sender, '@', -1) = any ($4))
    )
$$;

create or replace function reaches(p endpoints, n notice) returns boolean language sql stable
return p.status = 'active' and (
    (p.streams is null and p.domains is null) or within_ties(n.account, n.seq, p.streams, p.domains)
);

create or replace function post_notices(notices notice[]) returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    wanted uuid[];
begin
    with matches as (
        select n.*, p.id as endpoint from unnest(notices) n
        join endpoints p on p.account = n.account and n.type = any (p.types) and reaches(p, n)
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

-- Operators' endpoints belong to an account of their own, whose outbox refers to others' events.
create or replace function post_to_operators(notices notice[]) returns void language plpgsql as $$
declare
    wanted uuid[];
begin
    with matches as (
        select n.seq, n.at, p.account, n.id, n.type, p.id as endpoint,
               (select id from accounts where number = n.account) as origin
        from endpoints p, unnest(notices) n
        where p.all_accounts and p.status = 'active' and p.account <> n.account
          and n.type = any (p.types)
    ), posted as (
        insert into outbox (seq, at, account, id, type, origin)
        select distinct seq, at, account, id, type, origin from matches
    ), queued as (
        insert into deliveries (due_at, endpoint, id, account)
        select now(), endpoint, id, account from matches
    )
    select array_agg(distinct endpoint) into wanted from matches;
    perform pg_notify('waybill', 'webhook ' || endpoint) from unnest(wanted) endpoint;
end $$;

-- Queue notices again. One that is still on its way to an endpoint starts over at once.
create or replace function replay_notices(notices notice[], targets uuid[]) returns integer
language plpgsql as $$
declare
    enqueued integer;
begin
    perform from endpoints where id = any (targets) order by id for share;
    insert into outbox (seq, at, account, id, type, origin)
    select distinct n.seq, n.at, p.account, n.id, n.type,
           (select id from accounts where number = n.account and number <> p.account)
    from unnest(notices) n join endpoints p on p.account = n.account or p.all_accounts
    where p.id = any (targets) and reaches(p, n) order by n.id
    on conflict (account, id) do update set expired = false;
    insert into deliveries (due_at, endpoint, id, account, attempts, replayed)
    select now(), p.id, n.id, p.account, (
        select coalesce(max(number), 0) from calls c
        where c.account = p.account and c.id = n.id and c.endpoint = p.id
    ), true
    from unnest(notices) n join endpoints p on p.account = n.account or p.all_accounts
    where p.id = any (targets) and reaches(p, n) order by n.id
    on conflict (account, id, endpoint) do update set due_at = now(), failures = 0, replayed = true;
    get diagnostics enqueued = row_count;
    perform pg_notify('waybill', 'webhook ' || endpoint) from unnest(targets) endpoint;
    return enqueued;
end $$;

create or replace function endpoint_changed() returns trigger language plpgsql as $$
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

create or replace trigger changed after insert or delete or update of url, types, status, sealed_secret
    on endpoints for each row execute function endpoint_changed();

-- Safe to repeat. Tells for how many seconds the endpoint has had no success.
create or replace function record_calls(
    owner integer, target uuid, finished finished_call[], bodies text[] default null
) returns float8
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    working boolean := exists (select from unnest(finished) f where f.status = 'success');
    since timestamptz;
begin
    -- An erasure either sees these answers, or has been committed before they are looked at.
    perform pg_advisory_xact_lock_shared(hashtext('answers'), 0);
    update endpoints set failing_since = case when not working then coalesce(failing_since, now()) end
    where id = target returning failing_since into since;
    insert into calls
    select at, id, target, owner, number, latency_ms, code, replayed, status, error,
           case when bodies[ordinality] is not null and not exists (
               select from outbox o, events e
               where (o.account, o.id) = (owner, f.id) and e.seq = o.seq and e.erased_by is not null
                 and e.account = coalesce((select a.number from accounts a where a.id = o.origin), owner)
           ) then bodies[ordinality] end
    from unnest(finished) with ordinality f on conflict do nothing;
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

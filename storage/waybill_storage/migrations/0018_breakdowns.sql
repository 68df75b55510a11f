-- Statistics by stream, tag and time zone, and what webhook endpoints answer.

-- Finer than `histograms` in time, and than `tallies` in kind. Each row is one stream's and one
-- domain's, and a read adds them up.
create table breakdowns (
    account integer not null,
    quarter integer not null,  -- since 1970
    domain_id uuid not null,   -- all zeros for mail that has none
    kind text not null check (kind in ('all', 'provider', 'tag')),
    name text not null,
    stream text not null,
    pending integer not null,
    delivered integer not null,
    bounced integer not null,
    complained integer not null,
    failed integer not null,
    rejected integer not null,
    times jsonb not null       -- a count for each bucket of time to delivery
) with (fillfactor = 90);

-- For the figures of every account at once, which quarters would make slow.
create table daily_tallies (
    account integer not null,
    day integer not null,  -- in UTC, since 1970
    pending integer not null,
    delivered integer not null,
    bounced integer not null,
    complained integer not null,
    failed integer not null,
    rejected integer not null,
    primary key (account, day)
) with (fillfactor = 90);

create or replace function breakdowns_of(provider text, tags text[]) returns table (kind text, name text)
language sql immutable rows 3 as $$
    select 'all', '' union all select * from names_of(provider, tags)
$$;

-- Count what has been folded so far. Nothing is folded, or pruned, until this commits.
select pg_advisory_xact_lock(hashtext('shifts'), 0);
insert into daily_tallies
select account, quarter / 96, sum(pending), sum(delivered), sum(bounced), sum(complained),
       sum(failed), sum(rejected)
from tallies where domain_id = every_domain() group by 1, 2 order by 1, 2;

insert into breakdowns
with changes as (
    select (delivered_at, account, id, 1, status, provider)::shifts as shift from statuses
    union all
    select (delivered_at, account, id, -amount, status, provider)::shifts from shifts
), by_bucket as (
    select (shift).account, quarter, coalesce(domain_id, every_domain()) as domain_id, kind, name,
           stream, f.status, bucket, sum((shift).amount) as amount
    from changes, shift_facts(shift) f, breakdowns_of(f.provider, f.tags)
    group by 1, 2, 3, 4, 5, 6, 7, 8 having sum((shift).amount) <> 0
)
select account, quarter, domain_id, kind, name, stream,
       sum(amount * (status = 'pending')::integer),
       sum(amount * (status = 'delivered')::integer),
       sum(amount * (status = 'bounced')::integer),
       sum(amount * (status = 'complained')::integer),
       sum(amount * (status = 'failed')::integer),
       sum(amount * (status = 'rejected')::integer),
       coalesce(jsonb_object_agg(bucket, amount) filter (where bucket >= 0), '{}')
from by_bucket group by 1, 2, 3, 4, 5, 6;
alter table breakdowns add primary key (account, kind, name, quarter, stream, domain_id);

create or replace function fold_shifts(most integer) returns integer language plpgsql as $$
declare
    taken shifts[];
begin
    if not pg_try_advisory_xact_lock(hashtext('shifts'), 0) then
        return 0;
    end if;
    with gone as (
        delete from shifts where ctid = any (array(select ctid from shifts limit most))
        returning shifts as shift
    )
    select array_agg(shift) into taken from gone;

    with net as (  -- most messages have come and gone from `pending` by now
        select (s.delivered_at, s.account, s.id, sum(s.amount), s.status, s.provider)::shifts as s
        from unnest(taken) s
        group by s.delivered_at, s.account, s.id, s.status, s.provider
        having sum(s.amount) <> 0
    ), facts as (
        select (s).account, f.*, sum((s).amount) as amount
        from net, shift_facts(s) f
        group by 1, f.quarter, f.domain_id, f.stream, f.tags, f.status, f.provider, f.bucket
    ), scoped as (
        select account, quarter, scope, stream, tags, status, provider, bucket, amount
        from facts, unnest(array[domain_id, every_domain()]) scope
        where scope is not null
    ), tallied as (
        insert into tallies as t
        select account, quarter, scope,
               sum(amount * (status = 'pending')::integer),
               sum(amount * (status = 'delivered')::integer),
               sum(amount * (status = 'bounced')::integer),
               sum(amount * (status = 'complained')::integer),
               sum(amount * (status = 'failed')::integer),
               sum(amount * (status = 'rejected')::integer)
        from scoped group by 1, 2, 3
        on conflict (account, domain_id, quarter) do update set
            pending = t.pending + excluded.pending,
            delivered = t.delivered + excluded.delivered,
            bounced = t.bounced + excluded.bounced,
            complained = t.complained + excluded.complained,
            failed = t.failed + excluded.failed,
            rejected = t.rejected + excluded.rejected
    ), by_day as (
        insert into daily_tallies as t
        select account, quarter / 96,
               sum(amount * (status = 'pending')::integer),
               sum(amount * (status = 'delivered')::integer),
               sum(amount * (status = 'bounced')::integer),
               sum(amount * (status = 'complained')::integer),
               sum(amount * (status = 'failed')::integer),
               sum(amount * (status = 'rejected')::integer)
        from facts group by 1, 2
        on conflict (account, day) do update set
            pending = t.pending + excluded.pending,
            delivered = t.delivered + excluded.delivered,
            bounced = t.bounced + excluded.bounced,
            complained = t.complained + excluded.complained,
            failed = t.failed + excluded.failed,
            rejected = t.rejected + excluded.rejected
    ), by_stream as (
        insert into stream_tallies as t
        select account, quarter, stream, status, sum(amount) from facts group by 1, 2, 3, 4
        on conflict (account, quarter, stream, status) do update
        set amount = t.amount + excluded.amount
    ), broken_down as (
        insert into breakdowns as b
        select account, quarter, domain_id, kind, name, stream,
               sum(amount * (status = 'pending')::integer),
               sum(amount * (status = 'delivered')::integer),
               sum(amount * (status = 'bounced')::integer),
               sum(amount * (status = 'complained')::integer),
               sum(amount * (status = 'failed')::integer),
               sum(amount * (status = 'rejected')::integer),
               coalesce(jsonb_object_agg(bucket, amount) filter (where bucket >= 0), '{}')
        from (
            select account, quarter, coalesce(domain_id, every_domain()) as domain_id, kind, name,
                   stream, status, bucket, sum(amount) as amount
            from facts, breakdowns_of(provider, tags) group by 1, 2, 3, 4, 5, 6, 7, 8
        ) by_bucket
        group by 1, 2, 3, 4, 5, 6
        on conflict (account, kind, name, quarter, stream, domain_id) do update set
            pending = b.pending + excluded.pending,
            delivered = b.delivered + excluded.delivered,
            bounced = b.bounced + excluded.bounced,
            complained = b.complained + excluded.complained,
            failed = b.failed + excluded.failed,
            rejected = b.rejected + excluded.rejected,
            times = coalesce(added_up(b.times, excluded.times), b.times)
    ), counted as (
        select account, span, quarter / 96 / span * span as day, scope, slug, kind, name, bucket,
               sum(amount) as amount
        from scoped, names_of(provider, tags), unnest(array[stream, '']) slug,
             unnest(array[1, 32]) span
        group by 1, 2, 3, 4, 5, 6, 7, 8
    )
    insert into histograms as h
    select account, span, day, scope, slug, kind, name, jsonb_object_agg(bucket, amount)
    from counted group by 1, 2, 3, 4, 5, 6, 7
    on conflict (account, domain_id, stream, span, day, kind, name) do update
    set buckets = added_up(h.buckets, excluded.buckets);

    return coalesce(cardinality(taken), 0);
end $$;

-- An erasure deletes the histograms of a tag that holds the address, whichever release asks for it.
create or replace function forget_tag() returns trigger language plpgsql as $$
begin
    delete from breakdowns where account = old.account and kind = 'tag' and name = old.name;
    return null;
end $$;

create or replace trigger forget after delete on histograms for each row
    when (old.kind = 'tag' and old.span = 32 and old.stream = '') execute function forget_tag();

-- Giving up at the first wait for this lock would throw away the counting above.
do $$
begin
    for try in 1..60 loop
        begin
            lock table calls;
            exit;
        exception when lock_not_available then
            perform pg_sleep(0.5);
        end;
    end loop;
end $$;

alter table calls add column response_body text;
create index failed_calls on calls (account, id) where status <> 'success';

-- It gains an argument with a default, so the calls of older nodes still work.
drop function record_calls;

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

create or replace function erase(owner integer, ids uuid[], seqs bigint[], record new_event) returns void
language plpgsql as $$
begin
    perform unlabel(owner, ids);
    delete from histograms where account = owner and kind = 'tag' and name = any (array(
        select tag from messages, unnest(tags) tag
        where account = owner and id = any (ids) and strpos(lower(tag), address) > 0
    ));
    with blanked as (
        update messages
        set recipient = '', address = '', subject = null, metadata = '{}',
            sender = case when lower(sender) = address then '' else sender end,
            header_id = case when strpos(lower(header_id), address) > 0 then '' else header_id end,
            tags = array(select tag from unnest(tags) tag where strpos(lower(tag), address) = 0)
        where account = owner and id = any (ids)
        returning *
    ), tagged as (
        insert into labels select label(tag, null), account, id from blanked, unnest(tags) tag
        on conflict do nothing
    )
    insert into erased_groups select distinct account, group_id from blanked
    on conflict (account, group_id) do update set emptied = false;
    perform empty_erased_groups();

    -- An endpoint may quote the payload in its answer.
    perform pg_advisory_xact_lock(hashtext('answers'), 0);
    update calls set response_body = null
    where account = any (array(select number from accounts where name = '(operators)') || owner)
      and id = any (array(select id from events where account = owner and seq = any (seqs)))
      and response_body is not null;

    perform append_events(array[record]);
    update events set detail = null, erased_by = (select seq from chain_heads where account = owner)
    where account = owner and seq = any (seqs) and detail is not null;
end $$;

-- A name stands for a recipient domain, a whole destination, or any one MX host.
create or replace function goes_to(domain text, name text) returns boolean language sql stable as $$
    select $1 = lower($2) or exists (
        select from placements p
        where p.domain = $1
          and lower($2) = any (
              lower(p.destination) || string_to_array(lower(p.destination) || ',' || p.hosts, ',')
          )
    )
$$;

-- Statistics: noting each change in `shifts`, and folding those into the rollups.

create or replace function note_arrivals() returns trigger language plpgsql as $$
begin
    insert into shifts select delivered_at, account, id, 1, status, provider from added;
    return null;
end $$;

create or replace function note_change() returns trigger language plpgsql as $$
begin
    insert into shifts values
        (old.delivered_at, old.account, old.id, -1, old.status, old.provider),
        (new.delivered_at, new.account, new.id, 1, new.status, new.provider);
    return null;
end $$;

create or replace trigger arrivals after insert on statuses referencing new table as added
    for each statement execute function note_arrivals();

create or replace trigger change after update on statuses for each row
    when (old.provider is distinct from new.provider
          or old.delivered_at is distinct from new.delivered_at
          or (old.status <> new.status
              and not array[old.status, new.status] <@ array['queued', 'sending']))
    execute function note_change();

create or replace function milliseconds_of(id uuid) returns bigint language sql immutable parallel safe
return ('x0000' || encode(substr(uuid_send(id), 1, 6), 'hex'))::bit(64)::bigint;

create or replace function every_domain() returns uuid language sql immutable parallel safe
return '00000000-0000-0000-0000-000000000000'::uuid;

create or replace function rollup_of(domain_id uuid) returns uuid language sql immutable parallel safe
return case when domain_id is null then every_domain() else nullif(domain_id, every_domain()) end;

-- Below 32 a time is its own bucket. Above, it is its logarithm to base 1.08, which starts at 45.
create or replace function bucket_of(milliseconds float8) returns integer language sql immutable parallel safe
return case when milliseconds >= 31.5 then floor(ln(round(milliseconds)) / ln(1.08::float8))
            else round(greatest(milliseconds, 0)) end;

-- Every zone's midnight falls on a quarter of an hour. `bucket` is -1 for pending mail, -2 for
-- mail that settled undelivered, and otherwise stands for its time to delivery.
create or replace function shift_facts(s shifts) returns table (
    quarter integer, domain_id uuid, stream text, tags text[], status text, provider text,
    bucket integer
) language sql stable rows 1 as $$
    select (milliseconds_of(s.id) / 900000)::integer, m.domain_id, m.stream, m.tags,
           case when s.status in ('queued', 'sending') then 'pending' else s.status end,
           coalesce(s.provider, 'Unknown'),
           case when s.status in ('queued', 'sending') then -1
                when s.status <> 'delivered' then -2
                else bucket_of(date_part('epoch', s.delivered_at) * 1000 - coalesce(
                    date_part('epoch', m.scheduled_at) * 1000, milliseconds_of(s.id)
                ))
           end
    from messages m where m.account = s.account and m.id = s.id limit 1
$$;

create or replace function names_of(provider text, tags text[]) returns table (kind text, name text)
language sql immutable rows 2 as $$
    select 'provider', provider union all select 'tag', unnest(tags)
$$;

create or replace function breakdowns_of(provider text, tags text[]) returns table (kind text, name text)
language sql immutable rows 3 as $$
    select 'all', '' union all select * from names_of(provider, tags)
$$;

-- An erasure deletes the histograms of a tag that holds the address, whichever release asks for it.
create or replace function forget_tag() returns trigger language plpgsql as $$
begin
    delete from breakdowns where account = old.account and kind = 'tag' and name = old.name;
    return null;
end $$;

create or replace trigger forget after delete on histograms for each row
    when (old.kind = 'tag' and old.span = 32 and old.stream = '') execute function forget_tag();

create or replace function added_up(a jsonb, b jsonb) returns jsonb language sql immutable as $$
    select a || jsonb_object_agg(key, value::bigint + coalesce((a -> key)::bigint, 0))
    from jsonb_each(b)
$$;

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

-- The one statement through which mail is accepted and changes status.

create table writers (
    id uuid primary key,
    applied bigint not null default 0,
    refusals jsonb not null default '{}',  -- the answer to batch number `applied`
    written_at timestamptz not null default now()
) with (fillfactor = 20);

create type new_group as (
    account integer, id uuid, sealed_body bytea, messages uuid[],
    idempotency_key text, fingerprint bytea
);

create type new_message as (
    account integer, id uuid, group_id uuid, domain_id uuid, key_id uuid, replay_of uuid,
    created_at timestamptz, scheduled_at timestamptz, stream text, sender text, recipient text,
    address text, subject text, header_id text, tags text[], metadata text,
    smtputf8 boolean, eight_bit boolean, sealed_header bytea, size integer, priority smallint,
    route text, pool text, source text
);

create type status_change as (
    id uuid, account integer, message uuid, guard text, status text, at timestamptz,
    node uuid, attempt integer, smtp_code smallint, provider text, retry_in float8,
    suppressed boolean
);

create type new_suppression as (
    account integer, address text, stream text, id uuid, reason text, detail text,
    smtp_status text, message uuid, created_at timestamptz, cause uuid
);

-- An account's limits on accepting mail, counted here so that they hold across nodes.
create table allowances (
    account integer primary key references accounts on delete cascade,
    rate_count integer check (rate_count > 0),  -- also the largest burst
    rate_seconds float8 check (rate_seconds > 0),
    daily_limit integer check (daily_limit >= 0),
    tokens float8 not null default 'infinity',
    counted_at timestamptz not null default now(),
    sent_that_day integer not null default 0
) with (fillfactor = 20);

-- Null if so many messages may be accepted, or else the limit and the seconds to wait.
create function spend_allowance(owner integer, messages integer) returns text
language plpgsql as $$
declare
    a allowances;
    shortfall float8;
begin
    select * into a from allowances where account = owner for update;
    a.sent_that_day := messages + case when a.counted_at >= current_date then a.sent_that_day else 0 end;
    a.tokens := least(a.rate_count, a.tokens + greatest(-seconds_until(a.counted_at), 0)
                                               * a.rate_count / a.rate_seconds);
    shortfall := least(messages, a.rate_count) - a.tokens;
    if a.sent_that_day > a.daily_limit then
        return 'daily_limit_reached ' || ceil(seconds_until(current_date + 1));
    elsif shortfall > 0 then
        return 'rate_limited ' || ceil(shortfall * a.rate_seconds / a.rate_count);
    end if;
    update allowances
    set tokens = coalesce(a.tokens - messages, 'infinity'), sent_that_day = a.sent_that_day,
        counted_at = greatest(counted_at, now())
    where account = owner;
    return null;
end $$;

-- Open attempts, then close those that delivered, and tell which changes were applied.
-- This is nearly all changes, and one statement for many costs a fraction of one for each.
-- Here and below, `is not distinct from` keeps the planner to the primary key: beside a backlog it
-- takes claims for rare, and would walk all of a node's to find each one.
create function apply_usual_changes(changes status_change[]) returns uuid[]
language plpgsql
set plan_cache_mode = force_generic_plan set enable_hashjoin = off set enable_mergejoin = off as $$
declare
    ours status_change[];
    opened uuid[];
    closed uuid[];
begin
    ours := array(
        select c from unnest(changes) c, lateral (
            select from queue q
            where q.account = c.account and q.id = c.message and q.node is not distinct from c.node
            for update
        ) claimed
        where c.message not in (  -- these must be applied in the order of their events
            select message from unnest(changes) where guard not in ('attempt', 'outcome')
        )
    );
    with done as (
        update statuses s set status = c.status, attempts = c.attempt, updated_at = c.at
        from unnest(ours) c
        where c.guard = 'attempt' and s.account = c.account and s.id = c.message
          and (s.status, s.attempts) is not distinct from ('queued', c.attempt - 1)
        returning c.id
    )
    select array_agg(id) into opened from done;
    with done as (
        update statuses s
        set status = c.status, updated_at = c.at, smtp_code = c.smtp_code, provider = c.provider,
            delivered_at = coalesce(s.delivered_at, c.at)
        from unnest(ours) c
        where c.guard = 'outcome' and c.status = 'delivered'
          and s.account = c.account and s.id = c.message
          and (s.status, s.attempts) is not distinct from ('sending', c.attempt)
        returning c.id, c.account, c.message
    ), dequeued as (
        delete from queue q using done where q.account = done.account and q.id = done.message
    )
    select array_agg(id) into closed from done;
    return opened || closed;
end $$;

-- Apply one change if its guard holds. The queue row is always locked before the status row.
create function apply_change(c status_change) returns boolean language plpgsql as $$
declare
    requeued queue;
begin
    case c.guard
    when 'attempt' then  -- the claimant opens the next attempt
        perform from queue
        where account = c.account and id = c.message and node is not distinct from c.node for update;
        if found then
            update statuses set status = c.status, attempts = c.attempt, updated_at = c.at
            where account = c.account and id = c.message
              and status = 'queued' and attempts = c.attempt - 1;
        end if;
        return found;

    when 'outcome' then  -- the claimant, or recovery in its name, closes that attempt
        perform from queue
        where account = c.account and id = c.message and node is not distinct from c.node for update;
        if not found then return false; end if;
        perform from statuses
        where account = c.account and id = c.message and status = 'sending' and attempts = c.attempt;
        if not found then return false; end if;
        if c.status = 'queued' then
            update queue set node = null, due_at = now() + make_interval(secs => c.retry_in)
            where account = c.account and id = c.message
            returning * into requeued;
            perform announce_lane(requeued.lane, requeued.due_at);
        else
            delete from queue where account = c.account and id = c.message;
        end if;

    when 'late' then  -- a superseded attempt is always recorded, but only its 2xx counts
        perform from messages where account = c.account and id = c.message and address <> ''
        for share;
        if not found then return false; end if;  -- its transcript would undo an erasure
        if c.status <> 'delivered' then return true; end if;
        delete from queue where account = c.account and id = c.message;
        perform from statuses where account = c.account and id = c.message and not reported
        for update;
        if not found then return true; end if;

    when 'report' then  -- a bounce or complaint came back by mail, and counts once
        perform from messages where account = c.account and id = c.message and address <> ''
        for share;
        if not found then return false; end if;
        perform from queue where account = c.account and id = c.message for update;
        update statuses
        set status = c.status, updated_at = c.at, reported = true,
            suppressed = suppressed or c.suppressed
        where account = c.account and id = c.message and attempts > 0
          and status not in (c.status, 'complained');
        if not found then return false; end if;
        delete from queue where account = c.account and id = c.message;
        return true;

    when 'withdrawal' then  -- waiting mail is settled without an attempt
        perform from queue where account = c.account and id = c.message for update;
        update statuses set status = c.status, updated_at = c.at
        where account = c.account and id = c.message
          and status = 'queued' and attempts = coalesce(c.attempt, attempts);
        if not found then return false; end if;
        delete from queue where account = c.account and id = c.message;
        return true;
    end case;

    update statuses
    set status = c.status, updated_at = c.at, smtp_code = c.smtp_code,
        provider = coalesce(c.provider, provider), suppressed = suppressed or c.suppressed,
        delivered_at = coalesce(delivered_at, case when c.status = 'delivered' then c.at end)
    where account = c.account and id = c.message;
    return found;
end $$;

-- Write a batch exactly once, and answer with the ids that were refused, each with its reason.
create function write_batch(
    writer uuid, number bigint, groups new_group[], mail new_message[], changes status_change[],
    bans new_suppression[], new_events new_event[]
) returns text language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    previous writers;
    refused uuid[] := '{}';
    reasons text[] := '{}';
    keyed record;
    verdict text;
    wanted integer;
    change status_change;
    applied uuid[];
    ban new_suppression;
begin
    -- The update waits for an earlier try of this batch that may still be running.
    insert into writers (id) values (writer)
    on conflict (id) do update set written_at = now()
    returning * into previous;
    if previous.applied >= number then
        return previous.refusals;
    end if;

    if cardinality(mail) > 0 then
        select coalesce(array_agg(m.id), '{}'), coalesce(array_agg(s.reason), '{}')
        into refused, reasons
        from unnest(mail) m, lateral suppression_of(m.account, m.address, m.stream) s;

        -- Before any idempotency key, or two nodes could each hold what the other waits for.
        perform from allowances where account = any (array(select account from unnest(groups)))
        order by account for update;

        for keyed in
            select g.account, g.idempotency_key, g.fingerprint, g.id, g.messages,
                   exists (select from allowances where account = g.account) as limited
            from unnest(groups) with ordinality g
            where g.idempotency_key is not null
               or exists (select from allowances where account = g.account)
            order by g.account, g.idempotency_key, g.ordinality
        loop
            verdict := null;
            wanted := (select count(*) from unnest(keyed.messages) m where m <> all (refused));
            if keyed.idempotency_key is not null then
                insert into idempotency_keys values (
                    keyed.account, keyed.idempotency_key, keyed.fingerprint, keyed.id,
                    keyed.messages
                ) on conflict do nothing;
                verdict := case when not found then 'repeated' end;
            end if;
            if verdict is null and keyed.limited and wanted > 0 then
                verdict := spend_allowance(keyed.account, wanted);
            end if;
            if verdict <> 'repeated' or (verdict is null and wanted = 0) then
                delete from idempotency_keys  -- a send that stores nothing does not use up its key
                where account = keyed.account and key = keyed.idempotency_key;
            end if;
            if verdict is not null then
                refused := refused || keyed.messages;
                reasons := reasons || array_fill(verdict, array[cardinality(keyed.messages)]);
            end if;
        end loop;

        insert into bodies
        select g.account, g.id, g.sealed_body from unnest(groups) g
        where not g.messages <@ refused;

        with accepted as (
            select * from unnest(mail) m where m.id <> all (refused)
        ), logged as (
            insert into messages
            select account, id, group_id, domain_id, key_id, replay_of, scheduled_at, stream,
                   sender, recipient, address, subject, header_id, tags, metadata::jsonb
            from accepted
        ), headed as (
            insert into headers
            select account, group_id, id, smtputf8, eight_bit, sealed_header from accepted
        ), begun as (
            insert into statuses (account, id, updated_at)
            select account, id, created_at from accepted
        ), queued as (
            insert into queue (account, id, due_at, since, size, priority, domain, pool, source)
            select account, id, greatest(scheduled_at, now()), greatest(scheduled_at, now()),
                   size, priority, route, pool, source
            from accepted
            returning lane, due_at
        )
        select count(announce_lane(lane, due_at)) into keyed
        from (select lane, min(due_at) as due_at from queued group by lane) lanes;
    end if;

    applied := apply_usual_changes(changes);
    for change in select * from unnest(changes) c where c.id not in (select unnest(applied)) loop
        if not apply_change(change) then
            refused := refused || change.id;
            reasons := reasons || 'superseded'::text;
        end if;
    end loop;

    foreach ban in array bans loop
        insert into suppressions as s
        select ban.account, ban.address, ban.stream, ban.id, ban.reason, ban.detail,
               ban.smtp_status, ban.message, ban.created_at
        where ban.cause is null or ban.cause <> all (refused)
        on conflict (account, address, stream) do update
        set reason = excluded.reason, detail = excluded.detail, message = excluded.message
        where excluded.reason = 'complaint' and s.reason <> 'complaint';
        if not found then
            refused := refused || ban.id;
            reasons := reasons || 'present'::text;
        end if;
    end loop;

    update writers set applied = number, refusals = jsonb_object(refused::text[], reasons)
    where id = writer
    returning * into previous;

    perform append_events(new_events, refused);
    return previous.refusals;
end $$;

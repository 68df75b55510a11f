-- Operators and their audit record, tied keys, expiry, and limits and holds for each stream.

-- With these two, no fold and no ledger is halfway through the tables below.
select pg_advisory_xact_lock(hashtext('shifts'), 0);
lock table writers;

create table operators (
    id uuid primary key,
    name text not null,
    role text not null check (role in ('admin', 'support', 'viewer')),
    hash bytea not null unique,
    hint text not null,
    created_at timestamptz(3) not null default now(),
    last_used_at timestamptz(3),
    revoked_at timestamptz(3)
);

create trigger announce after update of revoked_at on operators
    for each row execute function announce_directory();

-- It outlives the accounts that it names, and holds no recipient's address.
create table operator_actions (
    id uuid primary key,
    operator uuid references operators,  -- null for a command on the server
    login text,                          -- the user who ran that command
    action text not null,
    account_id uuid,
    account_name text,
    subject text,
    detail jsonb not null,
    content boolean not null,
    outcome text                         -- null until it has ended
);
create index operator_actions_by_operator on operator_actions (operator, id) where operator is not null;
create index operator_actions_by_account on operator_actions (account_id, id) where account_id is not null;
create index operator_actions_on_content on operator_actions (id) where content;

-- Null stands for the settings, and a retention of infinity for ever.
alter table accounts add pool text, add retain_bodies float8, add retain_records float8;

-- As `content_horizon`, for accounts that have had a retention of their own.
create table account_horizons (
    account integer primary key references accounts,
    at timestamptz not null
);

-- Null ties a key or an endpoint to nothing.
alter table keys add streams text[], add domains text[], add expires_at timestamptz(3);
alter table endpoints add streams text[], add domains text[],
    add all_accounts boolean not null default false;
create index endpoints_of_operators on endpoints (id) where all_accounts;
alter table outbox add origin uuid;  -- the event's account, if it is another

update keys set scopes = array(select unnest(scopes || 'messages:metadata'::text) collate "C" order by 1)
where cardinality(scopes) = 13;

alter table domains drop constraint domains_status_check,
    add check (status in ('pending', 'verified', 'failed', 'disabled'));

alter table streams add max_age float8;
alter table messages add expires_at timestamptz(3);
alter table queue add expires_at timestamptz(3), add stream text;  -- null from a node of schema 11
create index queue_by_expiry on queue (expires_at) where expires_at is not null;

alter table holds add stream text,
    drop constraint holds_reason_check,
    add check (reason in ('paused', 'suspended', 'guard', 'restored')),
    drop constraint holds_reason_account_key_id_tag_destination_key,
    add unique nulls not distinct (reason, account, key_id, tag, destination, stream);

alter table sources add sent_urgent integer not null default 0;  -- the transactional part of `sent`

-- An account that has rows here also has one in `allowances`, whose lock guards them.
create table stream_allowances (
    account integer not null references allowances on delete cascade,
    stream text not null,
    rate_count integer check (rate_count > 0),
    rate_seconds float8 check (rate_seconds > 0),
    daily_limit integer check (daily_limit >= 0),
    tokens float8 not null default 'infinity',
    counted_at timestamptz not null default now(),
    sent_that_day integer not null default 0,
    primary key (account, stream)
) with (fillfactor = 20);

-- What the guard judges. It starts with the last day's mail, less what is still to be folded in.
create table stream_tallies (
    account integer not null,
    quarter integer not null,
    stream text not null,
    status text not null,
    amount integer not null,
    primary key (account, quarter, stream, status)
) with (fillfactor = 90);
insert into stream_tallies
with start as (
    select rpad(lpad(to_hex((extract(epoch from now())::bigint / 900 - 97) * 900000), 12, '0'), 32, '0')
        ::uuid as id
), changes as (
    select (null, s.account, s.id, 1, s.status, null)::shifts as shift
    from accounts a, start, lateral (
        select * from statuses where account = a.number and id >= start.id offset 0
    ) s
    union all
    select (null, account, s.id, -amount, status, null)::shifts from shifts s, start
    where s.id >= start.id
)
select (shift).account, f.quarter, f.stream, f.status, sum((shift).amount)
from changes, shift_facts(shift) f group by 1, 2, 3, 4;

insert into stream_allowances (account, stream, counted_at, sent_that_day)
select account, 'transactional', counted_at, least(sent_that_day, (
    select coalesce(sum(amount), 0) from stream_tallies t
    where t.account = a.account and stream = 'transactional'
      and quarter >= extract(epoch from current_date::timestamptz)::bigint / 900
))
from allowances a;

-- These gain an argument with a default, so the calls of older nodes still work.
drop function write_entries, hold_on, covers, claim_under_cap;

-- An allowance as it would be after so many more messages.
create or replace function after_spending(a allowances, messages integer) returns allowances
language plpgsql stable as $$
begin
    a.sent_that_day := messages + case when a.counted_at >= current_date then a.sent_that_day else 0 end;
    a.tokens := coalesce(least(
        a.rate_count, a.tokens + greatest(-seconds_until(a.counted_at), 0) * a.rate_count / a.rate_seconds
    ) - messages, 'infinity');
    a.counted_at := greatest(a.counted_at, now());
    return a;
end $$;

-- The limit that this spending passed and the seconds to wait, or null. A full bucket takes any send.
create or replace function limit_passed(spent allowances, messages integer) returns text
language sql stable as $$
    select case
        when spent.sent_that_day > spent.daily_limit
            then 'daily_limit_reached ' || ceil(seconds_until(current_date + 1))
        when shortfall > 0
            then 'rate_limited ' || ceil(shortfall * spent.rate_seconds / spent.rate_count)
    end
    from (select least(spent.rate_count - messages, 0) - spent.tokens as shortfall) bucket
$$;

-- Null if so many messages may be accepted, or else the limit, the seconds to wait and whose it is.
-- All mail counts against the account's limits, but transactional mail is refused only when it has
-- reached them by itself. So no newsletter can stop it.
create or replace function spend_allowance(owner integer, messages integer, slug text) returns text
language plpgsql as $$
declare
    whole allowances;
    own allowances;
    whose text := ' stream';
    verdict text;
begin
    select * into whole from allowances where account = owner for update;  -- it guards both tables
    if slug = 'transactional' then
        insert into stream_allowances (account, stream) values (owner, slug) on conflict do nothing;
    end if;
    select account, rate_count, rate_seconds, daily_limit, tokens, counted_at, sent_that_day
    into own from stream_allowances where account = owner and stream = slug;
    whole := after_spending(whole, messages);
    if slug = 'transactional' then
        if own.rate_count is null and own.daily_limit is null then
            whose := ' account';
        end if;
        own.rate_count := coalesce(own.rate_count, whole.rate_count);
        own.rate_seconds := coalesce(own.rate_seconds, whole.rate_seconds);
        own.daily_limit := coalesce(own.daily_limit, whole.daily_limit);
    else
        verdict := limit_passed(whole, messages) || ' account';
    end if;
    own := after_spending(own, messages);
    verdict := coalesce(verdict, limit_passed(own, messages) || whose);
    if verdict is null then
        update allowances  -- a default stream with a higher rate of its own runs up no long debt
        set tokens = greatest(whole.tokens, least(-rate_count, -messages)),
            sent_that_day = whole.sent_that_day, counted_at = whole.counted_at
        where account = owner;
        update stream_allowances
        set tokens = own.tokens, sent_that_day = own.sent_that_day, counted_at = own.counted_at
        where account = owner and stream = slug;
    end if;
    return verdict;
end $$;

-- Write a batch of the ledger exactly once, and return the ids that were refused, each with its
-- reason. Each kind of row comes as one array for each column, and callers name their arguments.
--
-- To add a column, drop this function and create it again with one more argument, in one
-- migration. A node that does not know the argument gets its default, and `unnest` fills the
-- missing column with nulls.
create or replace function write_entries(
    writer uuid,
    number bigint,

    groups_account integer[] default '{}',
    groups_id uuid[] default '{}',
    groups_sealed_body bytea[] default '{}',
    groups_idempotency_key text[] default '{}',
    groups_fingerprint bytea[] default '{}',
    groups_prepaid boolean[] default '{}',  -- its allowance has been spent already
    groups_keeps_suppressed boolean[] default '{}',  -- delivery will reject those, on record

    messages_account integer[] default '{}',
    messages_id uuid[] default '{}',
    messages_group_id uuid[] default '{}',
    messages_domain_id uuid[] default '{}',
    messages_key_id uuid[] default '{}',
    messages_replay_of uuid[] default '{}',
    messages_created_at timestamptz[] default '{}',
    messages_scheduled_at timestamptz[] default '{}',
    messages_stream text[] default '{}',
    messages_sender text[] default '{}',
    messages_recipient text[] default '{}',
    messages_address text[] default '{}',
    messages_subject text[] default '{}',
    messages_header_id text[] default '{}',
    messages_tags text[] default '{}',  -- each a JSON array
    messages_metadata text[] default '{}',
    messages_smtputf8 boolean[] default '{}',
    messages_eight_bit boolean[] default '{}',
    messages_sealed_header bytea[] default '{}',
    messages_size integer[] default '{}',
    messages_priority smallint[] default '{}',
    messages_route text[] default '{}',
    messages_pool text[] default '{}',
    messages_source text[] default '{}',
    messages_expires_at timestamptz[] default '{}',

    changes_id uuid[] default '{}',
    changes_account integer[] default '{}',
    changes_message uuid[] default '{}',
    changes_guard text[] default '{}',
    changes_status text[] default '{}',
    changes_at timestamptz[] default '{}',
    changes_node uuid[] default '{}',
    changes_attempt integer[] default '{}',
    changes_smtp_code smallint[] default '{}',
    changes_provider text[] default '{}',
    changes_retry_in float8[] default '{}',
    changes_suppressed boolean[] default '{}',

    suppressions_account integer[] default '{}',
    suppressions_address text[] default '{}',
    suppressions_stream text[] default '{}',
    suppressions_id uuid[] default '{}',
    suppressions_reason text[] default '{}',
    suppressions_detail text[] default '{}',
    suppressions_smtp_status text[] default '{}',
    suppressions_message uuid[] default '{}',
    suppressions_created_at timestamptz[] default '{}',
    suppressions_cause uuid[] default '{}',

    events_id uuid[] default '{}',
    events_account integer[] default '{}',
    events_message uuid[] default '{}',
    events_type text[] default '{}',
    events_at timestamptz[] default '{}',
    events_detail text[] default '{}',
    events_detail_hash bytea[] default '{}',
    events_digest bytea[] default '{}',
    events_cause uuid[] default '{}'
) returns text language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    previous writers;
    refused uuid[] := '{}';
    reasons text[] := '{}';
    send record;
    verdict text;
    wanted integer;
    changes status_change[];
    change status_change;
    applied uuid[];
    suppression record;
begin
    -- The update waits for an earlier try of this batch that may still be running.
    insert into writers (id) values (writer)
    on conflict (id) do update set written_at = now()
    returning * into previous;
    if previous.applied >= number then
        return previous.refusals;
    end if;

    if cardinality(messages_id) > 0 then
        select coalesce(array_agg(m.id), '{}'), coalesce(array_agg(s.reason), '{}')
        into refused, reasons
        from unnest(messages_id, messages_account, messages_address, messages_stream, messages_group_id)
                 as m (id, account, address, stream, group_id),
             lateral suppression_of(m.account, m.address, m.stream) s
        where groups_keeps_suppressed[array_position(groups_id, m.group_id)] is not true;

        -- Lock these before any idempotency key, or two nodes could deadlock.
        perform from allowances where account = any (groups_account) order by account for update;

        for send in
            select g.*, exists (select from allowances where account = g.account) as limited,
                   array(select messages_id[place]
                         from unnest(array_positions(messages_group_id, g.id)) place) as messages
            from unnest(groups_account, groups_id, groups_idempotency_key, groups_fingerprint)
                with ordinality as g (account, id, idempotency_key, fingerprint, place)
            where g.idempotency_key is not null
               or exists (select from allowances where account = g.account)
            order by g.account, g.idempotency_key, g.place
        loop
            verdict := null;
            wanted := (select count(*) from unnest(send.messages) m where m <> all (refused));
            if send.idempotency_key is not null then
                insert into idempotency_keys (account, key, fingerprint, group_id, messages)
                values (send.account, send.idempotency_key, send.fingerprint, send.id, send.messages)
                on conflict do nothing;
                verdict := case when not found then 'repeated' end;
            end if;
            if verdict is null and send.limited and wanted > 0
               and groups_prepaid[send.place] is not true then
                verdict := spend_allowance(
                    send.account, wanted, messages_stream[array_position(messages_group_id, send.id)]
                );
            end if;
            if verdict <> 'repeated' or (verdict is null and wanted = 0) then
                delete from idempotency_keys  -- a send that stores nothing does not use up its key
                where account = send.account and key = send.idempotency_key;
            end if;
            if verdict is not null then
                refused := refused || send.messages;
                reasons := reasons || array_fill(verdict, array[cardinality(send.messages)]);
            end if;
        end loop;

        with accepted as (
            select * from unnest(
                messages_account, messages_id, messages_group_id, messages_domain_id,
                messages_key_id, messages_replay_of, messages_created_at, messages_scheduled_at,
                messages_stream, messages_sender, messages_recipient, messages_address,
                messages_subject, messages_header_id, messages_tags, messages_metadata,
                messages_smtputf8, messages_eight_bit, messages_sealed_header, messages_size,
                messages_priority, messages_route, messages_pool, messages_source,
                messages_expires_at
            ) as m (
                account, id, group_id, domain_id, key_id, replay_of, created_at, scheduled_at,
                stream, sender, recipient, address, subject, header_id, tags, metadata, smtputf8,
                eight_bit, sealed_header, size, priority, route, pool, source, expires_at
            )
            where m.id <> all (refused)
        ), with_body as (
            insert into bodies (account, group_id, sealed)
            select * from unnest(groups_account, groups_id, groups_sealed_body)
                as g (account, id, sealed)
            where cardinality(refused) = 0 or g.id in (select group_id from accepted)
        ), logged as (
            insert into messages (
                account, id, group_id, domain_id, key_id, replay_of, scheduled_at, stream,
                sender, recipient, address, subject, header_id, tags, metadata, expires_at
            )
            select account, id, group_id, domain_id, key_id, replay_of, scheduled_at, stream,
                   sender, recipient, address, subject, header_id,
                   array(select jsonb_array_elements_text(tags::jsonb)), metadata::jsonb, expires_at
            from accepted
        ), with_header as (
            insert into headers (account, group_id, id, smtputf8, eight_bit, sealed)
            select account, group_id, id, smtputf8, eight_bit, sealed_header from accepted
        ), with_status as (
            insert into statuses (account, id, updated_at)
            select account, id, created_at from accepted
        ), queued as (
            insert into queue (
                account, id, due_at, since, size, priority, domain, pool, source, stream, expires_at
            )
            select account, id, greatest(scheduled_at, now()), greatest(scheduled_at, now()),
                   size, priority, route, pool, source, stream, expires_at
            from accepted
            returning lane, due_at
        )
        select count(announce_lane(lane, due_at)) into wanted
        from (select lane, min(due_at) as due_at from queued group by lane) lanes;
    end if;

    if cardinality(changes_id) > 0 then
        changes := array(
            select row(c.*)::status_change from unnest(
                changes_id, changes_account, changes_message, changes_guard, changes_status,
                changes_at, changes_node, changes_attempt, changes_smtp_code, changes_provider,
                changes_retry_in, changes_suppressed
            ) c
        );
        applied := apply_usual_changes(changes);
        for change in
            select * from unnest(changes) c where c.id not in (select unnest(applied))
        loop
            if not apply_change(change) then
                refused := refused || change.id;
                reasons := reasons || 'superseded'::text;
            end if;
        end loop;
    end if;

    for suppression in
        select * from unnest(
            suppressions_account, suppressions_address, suppressions_stream, suppressions_id,
            suppressions_reason, suppressions_detail, suppressions_smtp_status,
            suppressions_message, suppressions_created_at, suppressions_cause
        ) as s (account, address, stream, id, reason, detail, smtp_status, message, at, cause)
    loop
        insert into suppressions as s
            (account, address, stream, id, reason, detail, smtp_status, message, created_at)
        select suppression.account, suppression.address, suppression.stream, suppression.id,
               suppression.reason, suppression.detail, suppression.smtp_status,
               suppression.message, suppression.at
        where suppression.cause is null or suppression.cause <> all (refused)
        on conflict (account, address, stream) do update
        set reason = excluded.reason, detail = excluded.detail, message = excluded.message
        where excluded.reason = 'complaint' and s.reason <> 'complaint';
        if not found then
            refused := refused || suppression.id;
            reasons := reasons || 'present'::text;
        end if;
    end loop;

    update writers set applied = number, refusals = jsonb_object(refused::text[], reasons)
    where id = writer
    returning * into previous;
    perform append_events(array(
        select row(e.*)::new_event from unnest(
            events_id, events_account, events_message, events_type, events_at, events_detail,
            events_detail_hash, events_digest, events_cause
        ) e
    ), refused);
    return previous.refusals;
end $$;

-- Open attempts, then close those that delivered, and tell which changes were applied.
-- This is nearly all changes, and one statement for many costs a fraction of one for each.
-- Here and below, `is not distinct from` keeps the planner to the primary key: beside a backlog it
-- takes claims for rare, and would walk all of a node's to find each one.
create or replace function apply_usual_changes(changes status_change[]) returns uuid[]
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
              and (c.guard <> 'attempt' or coalesce(c.at < q.expires_at, true))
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
create or replace function apply_change(c status_change) returns boolean language plpgsql as $$
declare
    requeued queue;
begin
    case c.guard
    when 'attempt' then  -- the claimant opens the next attempt, unless the message has expired
        perform from queue
        where account = c.account and id = c.message and node is not distinct from c.node
          and coalesce(c.at < expires_at, true)
        for update;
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

-- A restore's hold covers nothing: it has only the mail that the restore set aside.
create or replace function covers(
    h holds, account integer, key_id uuid, tags text[], domain text, stream text default null
) returns boolean language sql stable as $$
    select h.reason <> 'restored'
       and (h.account is null or h.account = $2) and (h.key_id is null or h.key_id = $3)
       and (h.tag is null or h.tag = any ($4)) and (h.stream is null or h.stream = $6)
       and (h.destination is null or goes_to($5, h.destination))
$$;

create or replace function hold_on(
    account integer, key_id uuid, tags text[], domain text, stream text default null
) returns table (id integer, reason text) language sql stable as $$
    select h.id, h.reason from holds h
    where covers(h, $1, $2, $3, $4, $5)
    order by h.id
    limit 1
$$;

-- Take held mail out of the head of a lane, so that the rest can pass.
create or replace function set_aside(name text, most integer) returns void language plpgsql as $$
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
        hold_on(m.account, m.key_id, m.tags, w.domain, m.stream) h
    ) held
    where q.account = held.account and q.id = held.id;
end $$;

-- Mail that fell due under a hold starts its age again, so that the hold costs it no retries.
create or replace function free_held_mail() returns trigger language plpgsql as $$
begin
    update queue set since = now()
    where ctid = any (array(  -- what no node has set aside yet
        select q.ctid from queue q
        where old.reason <> 'restored' and q.hold is null and q.due_at <= now()
          and (old.account is null or q.account = old.account)
          and (select covers(old, m.account, m.key_id, m.tags, q.domain, m.stream)
               from messages m where m.account = q.account and m.id = q.id)
        for update skip locked
    ));
    update queue set hold = null, since = case when due_at <= now() then now() else since end
    where hold = old.id;
    return null;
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
    ), by_stream as (
        insert into stream_tallies as t
        select account, quarter, stream, status, sum(amount) from facts group by 1, 2, 3, 4
        on conflict (account, quarter, stream, status) do update
        set amount = t.amount + excluded.amount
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

-- Link events onto their chains. A head stays locked until the commit, which is what makes
-- `seq` the commit order, so call this last.
create or replace function append_events(batch new_event[], refused uuid[] default '{}') returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    run record;
    head chain_heads;
    place integer;
    seqs bigint[];
    prev_hashes bytea[];
    hashes bytea[];
    watched boolean := false;
    digests bytea[] := array(select e.digest from unnest(batch) e);
begin
    for run in
        select e.account, array_agg(e.ordinality order by e.ordinality) as places
        from unnest(batch) with ordinality e
        where e.cause is null or e.cause <> all (refused)
        group by e.account
        order by e.account
    loop
        select * into head from chain_heads where account = run.account for update;
        continue when not found;  -- the account was deleted
        watched := watched or head.has_endpoints;
        foreach place in array run.places loop
            head.seq := head.seq + 1;
            seqs[place] := head.seq;
            prev_hashes[place] := head.hash;
            head.hash := sha256(head.hash || int8send(head.seq) || digests[place]);
            hashes[place] := head.hash;
        end loop;
        update chain_heads set seq = head.seq, hash = head.hash where account = run.account;
        perform pg_notify('waybill', 'events ' || run.account);
    end loop;

    insert into events (seq, at, account, id, message, type, detail_hash, prev_hash, hash, detail)
    select l.seq, e.at, e.account, e.id, e.message, e.type, e.detail_hash, l.prev_hash, l.hash,
           e.detail
    from unnest(batch) with ordinality e,
         lateral (select seqs[e.ordinality], prev_hashes[e.ordinality], hashes[e.ordinality])
             as l (seq, prev_hash, hash)
    where l.seq is not null;

    if watched then
        perform post_notices(array(
            select (e.account, e.id, seqs[e.ordinality], e.type, e.at)::notice
            from unnest(batch) with ordinality e
            where seqs[e.ordinality] is not null
        ));
    end if;
    if exists (select from unnest(batch) e where e.message is null) then
        perform post_to_operators(array(
            select (e.account, e.id, seqs[e.ordinality], e.type, e.at)::notice
            from unnest(batch) with ordinality e
            where seqs[e.ordinality] is not null and e.message is null
        ));
    end if;
end $$;

-- Nodes cache operators, keys, domains and streams, and forget an account's when they hear this.
create or replace function announce_directory() returns trigger language plpgsql as $$
declare
    changed jsonb := coalesce(to_jsonb(new), to_jsonb(old));
begin
    perform pg_notify(
        'waybill', concat_ws(' ', 'directory', coalesce(changed ->> 'account', changed ->> 'number'))
    );
    return null;
end $$;

create or replace function announce_retention() returns trigger language plpgsql as $$
begin
    notify waybill, 'retention';
    return null;
end $$;

create trigger announce_retention after update of retain_bodies, retain_records on accounts
    for each row execute function announce_retention();

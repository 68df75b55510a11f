-- The ledger's one statement, and the guards on each change of a message's status.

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

-- A write path for the ledger that can gain fields. Nodes of schema 11 go on using `write_batch`,
-- whose composite types can never gain one.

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
        from unnest(messages_id, messages_account, messages_address, messages_stream)
                 as m (id, account, address, stream),
             lateral suppression_of(m.account, m.address, m.stream) s;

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
            if verdict is null and send.limited and wanted > 0 then
                verdict := spend_allowance(send.account, wanted);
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
                messages_priority, messages_route, messages_pool, messages_source
            ) as m (
                account, id, group_id, domain_id, key_id, replay_of, created_at, scheduled_at,
                stream, sender, recipient, address, subject, header_id, tags, metadata, smtputf8,
                eight_bit, sealed_header, size, priority, route, pool, source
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
                sender, recipient, address, subject, header_id, tags, metadata
            )
            select account, id, group_id, domain_id, key_id, replay_of, scheduled_at, stream,
                   sender, recipient, address, subject, header_id,
                   array(select jsonb_array_elements_text(tags::jsonb)), metadata::jsonb
            from accepted
        ), with_header as (
            insert into headers (account, group_id, id, smtputf8, eight_bit, sealed)
            select account, group_id, id, smtputf8, eight_bit, sealed_header from accepted
        ), with_status as (
            insert into statuses (account, id, updated_at)
            select account, id, created_at from accepted
        ), queued as (
            insert into queue (account, id, due_at, since, size, priority, domain, pool, source)
            select account, id, greatest(scheduled_at, now()), greatest(scheduled_at, now()),
                   size, priority, route, pool, source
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

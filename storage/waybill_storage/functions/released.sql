-- Functions that only released nodes call. Never change them.

-- Write a batch exactly once, and answer with the ids that were refused, each with its reason.
create or replace function write_batch(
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

-- Null if so many messages may be accepted, or else the limit and the seconds to wait.
create or replace function spend_allowance(owner integer, messages integer) returns text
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

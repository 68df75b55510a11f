-- The hash chain: appending to it, keeping it append-only, and recomputing its digests.

-- Whether a later event, which is itself hashed and linked, says that this detail was erased.
create or replace function is_erased(e events) returns boolean language sql stable as $$
    select e.detail is null and exists (
        select from events erasure
        where erasure.account = e.account and erasure.seq = e.erased_by and erasure.seq > e.seq
          and erasure.type = 'recipient.erased'
          and strpos(translate(split_part(erasure.detail, '"seqs":', 2), '[]', ',,'),
                     ',' || e.seq || ',') > 0
    )
$$;

create or replace function refuse_change() returns trigger language plpgsql as $$
begin
    if tg_op = 'UPDATE' and is_erased(new) then
        old.detail := null;
        old.erased_by := new.erased_by;
        if new is not distinct from old then return new; end if;
    elsif tg_op = 'DELETE' then  -- pruned, or with its whole account
        perform from chain_heads where account = old.account and pruned_to < old.seq;
        if not found then return old; end if;
    end if;
    raise exception 'events are append-only';
end $$;

create or replace trigger append_only before update or delete on events
    for each row execute function refuse_change();

create or replace trigger never_emptied before truncate on events execute function refuse_change();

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

-- An id as the API shows it, without its prefix.
create or replace function shown(id uuid) returns text language sql immutable parallel safe
return replace(replace(left(encode(uuid_send(id), 'base64'), 22), '+', '-'), '/', '_');

create or replace function digest_of(account_id text, e events) returns bytea language sql stable parallel safe
return sha256(convert_to(
    '{"account":"' || account_id
    || '","at":"' || to_char(e.at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')
    || '","detailHash":"' || encode(e.detail_hash, 'hex')
    || '","id":"evt_' || shown(e.id)
    || '","message":' || coalesce('"msg_' || shown(e.message) || '"', 'null')
    || ',"type":"' || e.type || '"}',
    'UTF8'
));

create or replace function announce_checkpoint() returns trigger language plpgsql as $$
begin
    perform post_notices(array[
        (new.account, new.id, new.seq, 'checkpoint.signed', new.at)::notice
    ]);
    return null;
end $$;

create or replace trigger announce after insert on checkpoints
    for each row execute function announce_checkpoint();

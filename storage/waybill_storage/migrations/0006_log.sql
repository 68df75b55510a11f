-- What lets the message log, the audit log and the tail find their rows.

create extension if not exists pg_trgm;

-- `is not null` keeps an index to the queries that name its column. While the table is small, the
-- planner would otherwise take it for the primary key, and read all of an account's entries.
create index messages_by_address on messages (account, address, id) where address is not null;
create index messages_by_header_id on messages (account, header_id) where header_id is not null;
create index messages_by_domain on messages (account, domain_id, id) where domain_id is not null;
create index messages_by_original on messages (account, replay_of) where replay_of is not null;
create index messages_by_stream on messages (account, stream, id) where stream is not null;
create index statuses_by_status on statuses (account, status, id) where status <> 'delivered';
create index suppressions_by_reason on suppressions (account, reason, id) where reason is not null;
create index events_by_type on events (account, type, seq)
    where type not in ('accepted', 'attempted', 'delivered');

-- pg_trgm indexes only words. With punctuation turned into rare letters, any three characters
-- are a trigram, and no % or _ is left to be a wildcard.
create function searchable(phrase text) returns text language sql immutable parallel safe
return translate(
    lower(phrase), ' @.-_+%\/:#,!?()[]''"&=*$', 'qxzjjkkkkkwwwwvvvvvvvvvv'
);
create index messages_by_text on messages
    using gin (searchable(recipient || ' ' || coalesce(subject, '')) gin_trgm_ops)
    with (gin_pending_list_limit = 1024);

-- A row for each tag and each pair of metadata. Unlike a GIN index, it gives messages in order.
create table labels (
    label bigint not null,
    account integer not null,
    id uuid not null,
    primary key (account, label, id)
);

-- A tag is a label with no value. Whoever reads by hash must check the message itself.
create function label(name text, value text) returns bigint language sql immutable parallel safe
return hashtextextended(coalesce(name || ':' || value, name), 0);

create function labels_of(tags text[], metadata jsonb) returns table (label bigint)
language sql immutable rows 2 as $$
    select label(tag, null) from unnest(tags) tag
    union all
    select label(key, value) from jsonb_each_text(metadata)
$$;

create function label_messages() returns trigger language plpgsql as $$
begin
    insert into labels
    select l.label, m.account, m.id from added m, labels_of(m.tags, m.metadata) l
    on conflict do nothing;
    return null;
end $$;

create trigger label after insert on messages referencing new table as added
    for each statement execute function label_messages();

-- Open tails. A slot counts for as long as its node's lease lasts.
create table tails (
    account integer not null,
    id uuid not null,
    node uuid not null references nodes on delete cascade,
    primary key (account, id)
);

create function open_tail(owner integer, tail uuid, holder uuid, most integer) returns boolean
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('tails'), owner);
    insert into tails
    select owner, tail, n.id from nodes n
    where n.id = holder and most > (
        select count(*) from tails t join nodes living on living.id = t.node
        where t.account = owner and not living.dead and living.expires_at > now()
    );
    return found;
end $$;

-- Content from before this time may have been removed by retention; later content must be there.
create table content_horizon (at timestamptz not null);
insert into content_horizon values ('epoch');

-- Go through some groups after `start`, and tell where to go on, or null at the end.
create function remove_content(owner integer, start uuid, stop uuid, before timestamptz, most integer)
returns uuid language plpgsql as $$
declare
    groups uuid[] := array(
        select group_id from bodies where account = owner and group_id > start and group_id < stop
        order by group_id limit most
    );
begin
    delete from headers h where h.account = owner and h.group_id = any (groups) and (
        select s.status not in ('queued', 'sending') and s.updated_at < before
        from statuses s where s.account = owner and s.id = h.id
    );
    delete from bodies b where b.account = owner and b.group_id = any (groups)
    and not exists (select from headers h where h.account = owner and h.group_id = b.group_id);
    return groups[most];
end $$;

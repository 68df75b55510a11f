-- The message log's search and labels, and the limit on open tails.

-- pg_trgm indexes only words. With punctuation turned into rare letters, any three characters
-- are a trigram, and no % or _ is left to be a wildcard.
create or replace function searchable(phrase text) returns text language sql immutable parallel safe
return translate(
    lower(phrase), ' @.-_+%\/:#,!?()[]''"&=*$', 'qxzjjkkkkkwwwwvvvvvvvvvv'
);

-- A tag is a label with no value. Whoever reads by hash must check the message itself.
create or replace function label(name text, value text) returns bigint language sql immutable parallel safe
return hashtextextended(coalesce(name || ':' || value, name), 0);

create or replace function labels_of(tags text[], metadata jsonb) returns table (label bigint)
language sql immutable rows 2 as $$
    select label(tag, null) from unnest(tags) tag
    union all
    select label(key, value) from jsonb_each_text(metadata)
$$;

create or replace function label_messages() returns trigger language plpgsql as $$
begin
    insert into labels
    select l.label, m.account, m.id from added m, labels_of(m.tags, m.metadata) l
    on conflict do nothing;
    return null;
end $$;

create or replace trigger label after insert on messages referencing new table as added
    for each statement execute function label_messages();

create or replace function open_tail(owner integer, tail uuid, holder uuid, most integer) returns boolean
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

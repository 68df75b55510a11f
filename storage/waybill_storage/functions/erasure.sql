-- Removing data: old content, erased recipients, and the old end of a chain.

-- Go through some groups after `start`, and tell where to go on, or null at the end.
create or replace function remove_content(owner integer, start uuid, stop uuid, before timestamptz, most integer)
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

create or replace function empty_erased_groups() returns void language sql as $$
    delete from headers h using erased_groups g
    where not g.emptied and h.account = g.account and h.group_id = g.group_id
      and not exists (select from queue where account = h.account and id = h.id);
    with done as (
        update erased_groups g set emptied = true
        where not emptied
          and not exists (select from headers where account = g.account and group_id = g.group_id)
        returning account, group_id
    )
    delete from bodies b using done where b.account = done.account and b.group_id = done.group_id;
$$;

create or replace function unlabel(owner integer, ids uuid[]) returns void language sql as $$
    delete from labels l using messages m, labels_of(m.tags, m.metadata) held
    where m.account = owner and m.id = any (ids)
      and l.account = owner and l.label = held.label and l.id = m.id
$$;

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

-- Drop the chain up to a checkpoint, with the messages that were accepted in that stretch.
create or replace function prune(owner integer, start bigint, stop bigint, record new_event) returns boolean
language plpgsql as $$
declare
    ids uuid[];
    groups uuid[];
begin
    perform pg_advisory_xact_lock(hashtext('shifts'), 0);
    perform from chain_heads where account = owner and pruned_to = start;
    if not found then return false; end if;
    while fold_shifts(20000) = 20000 loop end loop;  -- statistics outlive the messages

    ids := array(
        select message from events
        where account = owner and seq > start and seq <= stop and type = 'accepted'
    );
    perform unlabel(owner, ids);
    delete from remnants where account = owner and last_seq <= stop;
    with gone as (
        delete from messages where account = owner and id = any (ids)
        returning id, group_id, address
    ), remembered as (
        insert into remnants select last_seq, owner, id, address from gone, lateral (
            select max(seq + 0) as last_seq  -- the sum keeps the planner off the whole chain
            from events where account = owner and message = gone.id
        ) latest
        where last_seq > stop and address <> ''
    )
    select array_agg(distinct group_id) into groups from gone;
    delete from statuses where account = owner and id = any (ids);
    delete from headers
    where account = owner and group_id = any (groups) and id in (select unnest(ids));
    groups := array(
        select g from unnest(groups) g
        where not exists (select from headers where account = owner and group_id = g)
    );
    delete from bodies where account = owner and group_id = any (groups);
    delete from idempotency_keys where account = owner and group_id = any (groups);
    delete from erased_groups g where account = owner and group_id = any (groups) and not exists (
        select from events e join messages m on (m.account, m.id) = (e.account, e.message)
        where e.account = owner and e.seq in (stop + 1, stop + 2)  -- the checkpoint split the group
          and m.group_id = g.group_id
    );
    delete from checkpoints where account = owner and seq < stop;

    -- The head is locked as late as can be. The caller then deletes the events themselves.
    update chain_heads set pruned_to = stop where account = owner;
    perform append_events(array[record]);
    return true;
end $$;

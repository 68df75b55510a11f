-- Holds, which keep matching mail from leaving.

-- A name stands for a recipient domain, a whole destination, or any one MX host.
create or replace function goes_to(domain text, name text) returns boolean language sql stable as $$
    select $1 = lower($2) or exists (
        select from placements p
        where p.domain = $1
          and lower($2) = any (
              lower(p.destination) || string_to_array(lower(p.destination) || ',' || p.hosts, ',')
          )
    )
$$;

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

create or replace trigger free after delete on holds for each row execute function free_held_mail();

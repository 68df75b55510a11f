-- Accounts, a backlog and an audit record, made inside PostgreSQL. history.sql makes their mail.

create function pg_temp.store_accounts(count integer) returns setof integer language sql as $$
    with made as (
        insert into accounts (id, name, environment)
        select pg_temp.id_at(now() - interval '1h' * (count - n)), 'tenant ' || n, 'live'
        from generate_series(1, count) n
        returning number
    ), chained as (
        insert into chain_heads (account) select number from made
    ), limited as (
        insert into allowances (account, daily_limit) select number, 100000 from made
    ), keyed as (
        insert into keys (account, id, hash, hint, name, scopes)
        select number, pg_temp.id_at(now()), sha256(uuid_send(gen_random_uuid())), '', 'key ' || n,
               '{emails:send}'
        from made, generate_series(1, 3) n
    ), streamed as (
        insert into streams (account, slug, id, name)
        select number, slug, pg_temp.id_at(now()), slug
        from made, unnest(array['transactional', 'newsletter', 'alerts']) slug
    )
    select number from made order by number
$$;

-- The newest mail waits for a retry that is hours away, so that no node touches it.
create function pg_temp.store_backlog(count integer) returns void language sql as $$
    with newest as (
        select account, id, stream, split_part(address, '@', 2) as domain
        from messages order by id desc limit count
    ), waiting as (
        update statuses s set status = 'queued', delivered_at = null
        from newest n where (s.account, s.id) = (n.account, n.id)
    )
    insert into queue (account, id, due_at, since, size, priority, domain, stream)
    select account, id, now() + interval '3h', now() - interval '1d' * random(), 10000,
           (stream <> 'transactional')::integer, domain, stream
    from newest;
    insert into placements (domain, destination, limits, hosts)
    select distinct domain, 'mx.' || domain, 'max_connections 10', 'mx.' || domain from queue;
    insert into destinations (name, source, width, most_width)
    select destination, 'default', 10, 10 from placements;
$$;

create function pg_temp.store_actions(count integer) returns void language sql as $$
    insert into operator_actions (id, operator, action, account_id, detail, content, outcome)
    select pg_temp.id_at(now() - interval '5m' * n), (select id from operators limit 1),
           'GET /v1/messages/:message', ids[1 + n % cardinality(ids)], '{}', n % 100 = 0, 'ok'
    from generate_series(1, count) n, (select array_agg(id) as ids from accounts) everyone
$$;

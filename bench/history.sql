-- A year of one shop's mail, made inside PostgreSQL. Whatever is called rare is on about one
-- message in 10,000. The functions last as long as the connection.

create function pg_temp.id_at(at timestamptz) returns uuid language sql as $$
    select (lpad(to_hex((extract(epoch from at) * 1000)::bigint), 12, '0') || '7'
            || substr(replace(gen_random_uuid()::text, '-', ''), 14))::uuid
$$;

-- Messages low to high of `total`, oldest first. `domains` go from the busiest to the rarest.
create function pg_temp.store_messages(
    tenant integer, domains uuid[], names text[], low integer, high integer, total integer,
    until timestamptz
) returns void language plpgsql as $$
begin
    create temporary table drawn on commit drop as
    with dice as materialized (
        select n,
               date_trunc('milliseconds', until - interval '8760h' * ((total - n + random()) / total))
                   as at,
               -- A few customers get much of the mail.
               floor(total / 5 * random() ^ 2)::integer as customer,
               random() as kind, random() as site, random() as fate, random() as flow,
               random() as label, random() as delay
        from generate_series(low, high) n
    )
    select n, at, pg_temp.id_at(at) as id, pg_temp.id_at(at) as group_id, customer,
           (array['olivia', 'noah', 'amelia', 'liam', 'priya', 'mateo', 'yuki', 'fatima', 'chen',
                  'sofia', 'jonas', 'aisha', 'lucas'])[1 + customer % 13]
           || '.' || (array['smith', 'garcia', 'muller', 'rossi', 'patel', 'kim', 'novak', 'silva',
                            'dubois', 'okafor', 'jensen'])[1 + customer % 11]
           || customer || '@' || case when customer % 20 < 16 then 'inbox' || customer % 20 / 2
                                      else 'firm' || customer % 997 end || '.example' as address,
           case when customer % 20 < 8 then 'Google' when customer % 20 < 13 then 'Microsoft'
                when customer % 20 < 15 then 'Yahoo' else 'Other' end as provider,
           1 + width_bucket(kind, array[0.35, 0.6, 0.75, 0.85, 0.95, 0.9999]::float8[]) as kind,
           1 + width_bucket(site, array[0.8, 0.9999]::float8[]) as site,
           (array['delivered', 'bounced', 'failed', 'rejected', 'complained'])
               [1 + width_bucket(fate, array[0.97, 0.993, 0.998, 0.9999]::float8[])] as status,
           (array['transactional', 'newsletter', 'alerts'])
               [1 + width_bucket(flow, array[0.7, 0.9999]::float8[])] as stream,
           1 + width_bucket(label, array[0.7, 0.9999]::float8[]) as label,
           at + interval '1ms' * round(200 / (1.0001 - delay)) as settled_at
    from dice;

    insert into messages (account, id, group_id, domain_id, stream, sender, recipient, address,
                          subject, header_id, tags, metadata)
    select tenant, id, group_id, domains[site], stream, 'orders@' || names[site], address, address,
           format((array['Your order %s is confirmed', 'Your order %s is on its way',
                         'Receipt for payment %s', 'Reset your password',
                         'New this week: books we think you will like',
                         'Invoice %s is overdue', 'Product recall: batch %s'])[kind], 1000000 + n),
           replace(group_id::text, '-', '') || '@' || names[site],
           array[(array['order', 'shipping', 'receipt', 'password', 'digest', 'invoice',
                        'recall'])[kind], (array['web', 'app', 'kiosk'])[label]],
           jsonb_build_object('customer', customer::text, 'order', (1000000 + n)::text,
                              'plan', case when customer % 7 = 0 then 'plus' else 'free' end)
    from drawn;

    insert into statuses (account, id, updated_at, delivered_at, attempts, smtp_code, reported,
                          status, provider)
    select tenant, id, settled_at,
           case when status in ('delivered', 'complained') then settled_at end,
           case status when 'rejected' then 0 when 'failed' then 12 else 1 end,
           case status when 'rejected' then null when 'failed' then 451 when 'bounced' then 550
                       else 250 end,
           status = 'complained', status, case when status <> 'rejected' then provider end
    from drawn;
end $$;

-- Give every `stride`th message just drawn, if it was delivered, its three events. The details
-- of the attempt and the delivery are those of `model`, a message that was really sent.
create function pg_temp.store_events(tenant integer, shown_id text, model uuid, stride integer)
returns void language sql as $$
    with steps as materialized (
        select row_number() over (order by seq) as step, type, detail,
               (select recipient from messages where account = tenant and id = model) as recipient
        from events where account = tenant and message = model
    ), told as materialized (
        select d.n, s.step, d.id as message, s.type, pg_temp.id_at(d.at) as id,
               case s.type when 'delivered' then d.settled_at else d.at end as at,
               case s.type when 'accepted' then format(
                   '{"contentSha256":"%s","domainId":"dom_%s","from":"%s","groupId":"grp_%s",'
                   '"headerId":"%s","keyId":null,"metadata":{"customer":%s,"order":%s,"plan":%s},'
                   '"replayOf":null,"salt":"%s","scheduledAt":null,"stream":"%s","subject":"%s",'
                   '"tags":%s,"to":"%s"}',
                   encode(sha256(uuid_send(m.id)), 'hex'), shown(m.domain_id), m.sender,
                   shown(m.group_id), m.header_id, m.metadata -> 'customer', m.metadata -> 'order',
                   m.metadata -> 'plan', md5(m.header_id), m.stream, m.subject, to_json(m.tags),
                   m.recipient
               ) else replace(s.detail, s.recipient, m.recipient) end as detail
        from drawn d
        cross join lateral (select * from messages where account = tenant and id = d.id offset 0) m
        cross join steps s
        where d.n % stride = 0 and d.status = 'delivered'
    ), hashed as materialized (
        select *, sha256(convert_to(detail, 'UTF8')) as detail_hash from told
    )
    select append_events(array(
        select (id, tenant, message, type, at, detail, detail_hash, digest_of(
                   shown_id,
                   (0, at, tenant, id, message, type, detail_hash, null, null, null, null)::events
               ), null)::new_event
        from hashed order by n, step
    ))
$$;

-- Loaded mail has no bodies, as if retention had taken them.
update content_horizon set at = greatest(at, now() - interval '30d');

-- Accounts: their suppressions and limits, and telling nodes when their caches are out of date.

create or replace function suppression_of(account integer, address text, stream text)
returns table (reason text) language sql stable as $$
    select s.reason from suppressions s
    where s.account = $1 and s.address = $2 and s.stream in ('', $3)
    order by s.reason = 'complaint' desc
    limit 1
$$;

-- Nodes cache operators, keys, domains and streams, and forget an account's when they hear this.
create or replace function announce_directory() returns trigger language plpgsql as $$
declare
    changed jsonb := coalesce(to_jsonb(new), to_jsonb(old));
begin
    perform pg_notify(
        'waybill', concat_ws(' ', 'directory', coalesce(changed ->> 'account', changed ->> 'number'))
    );
    return null;
end $$;

create or replace trigger announce after update or delete on accounts
    for each row execute function announce_directory();

create or replace trigger announce after update of revoked_at, scopes, hash or delete on keys
    for each row execute function announce_directory();

create or replace trigger announce after insert or delete on domains
    for each row execute function announce_directory();

-- A check that changes nothing leaves the caches alone.
create or replace trigger announce_change after update on domains for each row
    when ((old.status, old.selector) is distinct from (new.status, new.selector))
    execute function announce_directory();

create or replace trigger announce after update or delete on streams
    for each row execute function announce_directory();

create or replace trigger announce after update of revoked_at on operators
    for each row execute function announce_directory();

-- An allowance as it would be after so many more messages.
create or replace function after_spending(a allowances, messages integer) returns allowances
language plpgsql stable as $$
begin
    a.sent_that_day := messages + case when a.counted_at >= current_date then a.sent_that_day else 0 end;
    a.tokens := coalesce(least(
        a.rate_count, a.tokens + greatest(-seconds_until(a.counted_at), 0) * a.rate_count / a.rate_seconds
    ) - messages, 'infinity');
    a.counted_at := greatest(a.counted_at, now());
    return a;
end $$;

-- The limit that this spending passed and the seconds to wait, or null. A full bucket takes any send.
create or replace function limit_passed(spent allowances, messages integer) returns text
language sql stable as $$
    select case
        when spent.sent_that_day > spent.daily_limit
            then 'daily_limit_reached ' || ceil(seconds_until(current_date + 1))
        when shortfall > 0
            then 'rate_limited ' || ceil(shortfall * spent.rate_seconds / spent.rate_count)
    end
    from (select least(spent.rate_count - messages, 0) - spent.tokens as shortfall) bucket
$$;

-- Null if so many messages may be accepted, or else the limit, the seconds to wait and whose it is.
-- All mail counts against the account's limits, but transactional mail is refused only when it has
-- reached them by itself. So no newsletter can stop it.
create or replace function spend_allowance(owner integer, messages integer, slug text) returns text
language plpgsql as $$
declare
    whole allowances;
    own allowances;
    whose text := ' stream';
    verdict text;
begin
    select * into whole from allowances where account = owner for update;  -- it guards both tables
    if slug = 'transactional' then
        insert into stream_allowances (account, stream) values (owner, slug) on conflict do nothing;
    end if;
    select account, rate_count, rate_seconds, daily_limit, tokens, counted_at, sent_that_day
    into own from stream_allowances where account = owner and stream = slug;
    whole := after_spending(whole, messages);
    if slug = 'transactional' then
        if own.rate_count is null and own.daily_limit is null then
            whose := ' account';
        end if;
        own.rate_count := coalesce(own.rate_count, whole.rate_count);
        own.rate_seconds := coalesce(own.rate_seconds, whole.rate_seconds);
        own.daily_limit := coalesce(own.daily_limit, whole.daily_limit);
    else
        verdict := limit_passed(whole, messages) || ' account';
    end if;
    own := after_spending(own, messages);
    verdict := coalesce(verdict, limit_passed(own, messages) || whose);
    if verdict is null then
        update allowances  -- a default stream with a higher rate of its own runs up no long debt
        set tokens = greatest(whole.tokens, least(-rate_count, -messages)),
            sent_that_day = whole.sent_that_day, counted_at = whole.counted_at
        where account = owner;
        update stream_allowances
        set tokens = own.tokens, sent_that_day = own.sent_that_day, counted_at = own.counted_at
        where account = owner and stream = slug;
    end if;
    return verdict;
end $$;

create or replace function announce_retention() returns trigger language plpgsql as $$
begin
    notify waybill, 'retention';
    return null;
end $$;

create or replace trigger announce_retention after update of retain_bodies, retain_records on accounts
    for each row execute function announce_retention();

create or replace trigger announce after update or delete on templates
    for each row execute function announce_directory();

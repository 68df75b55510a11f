-- Accounts: their suppressions and limits, and telling nodes when their caches are out of date.

create or replace function suppression_of(account integer, address text, stream text)
returns table (reason text) language sql stable as $$
    select s.reason from suppressions s
    where s.account = $1 and s.address = $2 and s.stream in ('', $3)
    order by s.reason = 'complaint' desc
    limit 1
$$;

-- Nodes cache keys, domains and streams, and forget them when they hear this.
create or replace function announce_directory() returns trigger language plpgsql as $$
begin
    notify waybill, 'directory';
    return null;
end $$;

create or replace trigger announce after update or delete on accounts
    for each row execute function announce_directory();

create or replace trigger announce after update of revoked_at, scopes, hash or delete on keys
    for each row execute function announce_directory();

create or replace trigger announce after insert or update or delete on domains
    for each row execute function announce_directory();

create or replace trigger announce after update or delete on streams
    for each row execute function announce_directory();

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

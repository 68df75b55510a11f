-- Accounts and what they configure.

create table keyring (
    version smallint primary key check (version between 1 and 255),
    salt bytea not null,
    wrapped bytea not null
);

create table accounts (
    number integer primary key generated always as identity,
    id uuid not null unique,
    name text not null,
    environment text not null check (environment in ('live', 'test')),
    suspended boolean not null default false,
    resumed_at timestamptz(3),  -- the guard judges only later mail
    created_at timestamptz(3) not null default now()
);
create unique index accounts_by_name on accounts (lower(name));

create table keys (
    account integer not null references accounts,
    id uuid not null,
    hash bytea not null unique,
    hint text not null,
    name text not null,
    scopes text[] not null,
    created_at timestamptz(3) not null default now(),
    last_used_at timestamptz(3),
    revoked_at timestamptz(3),
    primary key (account, id)
);

create table domains (
    account integer not null references accounts,
    id uuid not null,
    name text not null,
    status text not null default 'pending' check (status in ('pending', 'verified', 'failed')),
    selector text not null,
    public_key text not null,
    sealed_key bytea not null,
    next_selector text,  -- during a rotation, the key that takes over once its record verifies
    next_public_key text,
    next_sealed_key bytea,
    created_at timestamptz(3) not null default now(),
    verified_at timestamptz(3),
    checked_at timestamptz(3),
    primary key (account, id),
    unique (account, name),
    check (num_nulls(next_selector, next_public_key, next_sealed_key) in (0, 3))
);

create table streams (
    account integer not null references accounts,
    slug text not null,
    id uuid not null,
    name text not null,
    created_at timestamptz(3) not null default now(),
    primary key (account, slug)
);

create table suppressions (
    account integer not null references accounts,
    address text collate "C" not null,  -- the comparison key
    stream text not null,               -- '' for every stream
    id uuid not null,
    reason text not null
        check (reason in ('hard_bounce', 'complaint', 'manual', 'unsubscribe', 'spam_trap')),
    detail text,
    smtp_status text,
    message uuid,
    created_at timestamptz(3) not null,
    primary key (account, address, stream)
);
create unique index suppressions_by_id on suppressions (account, id);

create function suppression_of(account integer, address text, stream text)
returns table (reason text) language sql stable as $$
    select s.reason from suppressions s
    where s.account = $1 and s.address = $2 and s.stream in ('', $3)
    order by s.reason = 'complaint' desc
    limit 1
$$;

-- Nodes cache keys, domains and streams, and forget them when they hear this.
create function announce_directory() returns trigger language plpgsql as $$
begin
    notify waybill, 'directory';
    return null;
end $$;

create trigger announce after update or delete on accounts
    for each row execute function announce_directory();
create trigger announce after update of revoked_at, scopes, hash or delete on keys
    for each row execute function announce_directory();
create trigger announce after insert or update or delete on domains
    for each row execute function announce_directory();
create trigger announce after update or delete on streams
    for each row execute function announce_directory();

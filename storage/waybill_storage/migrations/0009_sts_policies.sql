-- MTA-STS policies (RFC 8461). They protect only while remembered, so they outlive a process.
create table sts_policies (
    domain text primary key,
    id text not null,
    mode text not null check (mode in ('enforce', 'testing', 'none')),
    mx text[] not null,
    fetched_at timestamptz not null,
    expires_at timestamptz not null
);

create index on sts_policies (expires_at);

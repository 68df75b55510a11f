-- Return paths, delegated keys and monitoring for domains; DMARC reports; warm-up; blocklists.

alter table domains
    add return_path text not null default 'bounces',  -- the labels before the domain's name
    add envelope_domain text,  -- that whole name, while its CNAME verifies
    add delegation text,  -- a stem for three selectors, a dot, and the operator's zone
    add old_selector text,
    add old_public_key text,
    add rotated_at timestamptz(3),
    add health text,  -- JSON as text, because a remote record may hold a NUL
    add degraded boolean not null default false,
    add monitored_at timestamptz not null default now() - random() * interval '6 hours',
    add malformed_reports bigint not null default 0,
    add report_problem text;
create index domains_by_turn on domains (monitored_at)
    where status = 'verified' or status = 'failed' and degraded;
create index domains_degraded on domains (monitored_at) where status = 'verified' and degraded;
create unique index domains_by_delegation on domains (delegation) where delegation is not null;

create or replace trigger announce after insert or delete on domains
    for each row execute function announce_directory();

-- A check that changes nothing leaves the caches alone.
create or replace trigger announce_change after update on domains for each row
    when ((old.status, old.selector) is distinct from (new.status, new.selector))
    execute function announce_directory();

create table dmarc_reports (
    account integer not null,
    domain uuid not null,
    fingerprint bytea not null,
    sources integer not null,
    received_at timestamptz(3) not null default now(),
    primary key (account, domain, fingerprint),
    foreign key (account, domain) references domains on delete cascade
);
create index dmarc_reports_of_domain on dmarc_reports (account, domain, received_at);
create index dmarc_reports_by_age on dmarc_reports (received_at);

create table dmarc_sources (
    account integer not null,
    domain uuid not null,
    day date not null,
    ip text not null,
    header_from text not null,
    sender text not null check (sender in ('us', 'forwarded', 'other')),
    messages bigint not null,
    aligned bigint not null,
    dkim_aligned bigint not null,
    spf_aligned bigint not null,
    quarantined bigint not null,
    rejected bigint not null,
    updated_at timestamptz not null default now(),
    primary key (account, domain, day, ip, header_from, sender),
    foreign key (account, domain) references domains on delete cascade
);
create index dmarc_sources_by_age on dmarc_sources (updated_at);

create table warm_ups (
    source text not null,
    provider text not null,
    day date not null,  -- the counts are this day's
    step integer not null default 0,
    sent integer not null default 0,
    sent_urgent integer not null default 0,
    deferred integer not null default 0,
    full_priorities integer[] not null default '{}',
    primary key (source, provider)
) with (fillfactor = 20);

alter table sources add listings_checked_at timestamptz;

create table listings (
    source text not null,
    address text not null,
    blocklist text not null,
    reason text not null,
    primary key (source, address, blocklist)
);

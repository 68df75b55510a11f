-- Proof of completeness, time-stamps, replaceable signing keys, and erasures that outlast a restore.

-- A hash tree over each account's messages. It derives from the chain, and can be rebuilt from it.
create table event_index (
    account integer not null,
    level smallint not null,
    prefix bigint not null,
    last_seq bigint not null,
    content bytea not null,
    primary key (account, level, prefix)
) with (fillfactor = 80);

-- So that other nodes stop signing too. Each node also remembers what it has found itself.
create table chain_breaks (
    account integer primary key,
    seq bigint not null,
    problem text not null
);

create table timestamps (
    id uuid primary key,
    response bytea not null
);
alter table checkpoints add timestamp_id uuid, add timestamp_path bytea;
create index checkpoints_unstamped on checkpoints (at) where timestamp_id is null;

-- The first key derives from the keyring, and has no row.
create table signing_keys (
    generation integer primary key,
    id uuid not null,
    sealed_key bytea not null,
    voucher text not null  -- the statement in which the key before it names it
);

-- Nodes copy these rows to a file, from which they apply them again after a restore.
create table erasures (
    id uuid primary key,
    account integer not null,
    address_mac bytea not null
);

alter table suppressions add erased boolean;  -- its address must not return to the chain

-- Messages. What never changes is kept apart from what does, so that a change of status
-- rewrites one small row and none of the log's indexes.

create table messages (
    account integer not null,
    id uuid not null,                      -- its time is the message's createdAt
    group_id uuid not null,
    domain_id uuid,                        -- null when a test account sends from any domain
    key_id uuid,
    replay_of uuid,
    scheduled_at timestamptz(3),
    stream text not null,
    sender text not null,
    recipient text not null,
    address text collate "C" not null,     -- the recipient's comparison key
    subject text,
    header_id text collate "C" not null,   -- the Message-ID, without its brackets
    tags text[] not null,
    metadata jsonb not null,
    primary key (account, id)
);

create table statuses (
    updated_at timestamptz(3) not null,
    delivered_at timestamptz(3),
    account integer not null,
    id uuid not null,
    attempts integer not null default 0,
    smtp_code smallint,
    reported boolean not null default false,    -- a bounce or complaint came back by mail
    suppressed boolean not null default false,  -- this message got its recipient suppressed
    status text not null default 'queued' check (status in (
        'queued', 'sending', 'delivered', 'bounced', 'complained', 'failed', 'rejected'
    )),
    provider text,
    primary key (account, id)
);

-- A message is its own header block followed by its group's body. Both are AES-GCM ciphertext,
-- which nothing can compress.
create table bodies (
    account integer not null,
    group_id uuid not null,
    sealed bytea not null,
    primary key (account, group_id)
);
alter table bodies alter sealed set storage external;

create table headers (
    account integer not null,
    group_id uuid not null,
    id uuid not null,
    smtputf8 boolean not null,
    eight_bit boolean not null,
    sealed bytea not null,
    primary key (account, group_id, id)
);
alter table headers alter sealed set storage external;

create table idempotency_keys (
    account integer not null,
    key text collate "C" not null,
    fingerprint bytea not null,
    group_id uuid not null,
    messages uuid[] not null,  -- one for each recipient in order, suppressed ones too
    primary key (account, key)
);

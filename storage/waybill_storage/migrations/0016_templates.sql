-- Templates, and what other providers' clients need: SES credentials and their webhook formats.

create table templates (
    account integer not null references accounts,
    id uuid not null,
    slug text not null,
    name text not null,
    latest integer not null,
    used boolean not null,
    updated_at timestamptz(3) not null,
    primary key (account, id),
    unique (account, slug)
);

create table template_versions (
    account integer not null,
    template uuid not null,
    number integer not null,
    created_at timestamptz(3) not null,
    subject text,
    html text,
    text text,
    variables text not null,
    primary key (account, template, number),
    foreign key (account, template) references templates on delete cascade
);

create or replace trigger announce after update or delete on templates
    for each row execute function announce_directory();

-- Of SES credentials. The row's hash is then that of their access key id.
alter table keys add sealed_secret bytea;

update keys
set scopes = array(
    select unnest(scopes || array['templates:read', 'templates:write']) collate "C" order by 1
)
where cardinality(array_remove(scopes, 'api-keys:write')) = 14;

alter table endpoints add format text not null default 'waybill'
    check (format in ('waybill', 'resend', 'sendgrid'));

"""What `waybill demo` runs around its node: made-up tenants, mail, DNS and receivers."""

"""PostgreSQL itself: connections, notifications, migrations and the embedded cluster."""

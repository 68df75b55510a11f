# Waybill and PostgreSQL on one machine. See docs/operations.md.
name: waybill

services:
  waybill:
    build: ..
    command: [serve, --workers, "${WORKERS:-2}"]
    environment:
      WAYBILL_HOSTNAME: ${WAYBILL_HOSTNAME:?the name that the sending address has in DNS}
      WAYBILL_SECRET: ${WAYBILL_SECRET:?a long random text, which you must back up}
      WAYBILL_DATABASE_URL: postgresql://waybill@postgres/waybill
      WAYBILL_SMTP__INBOUND: 0.0.0.0:2525
      WAYBILL_SMTP__SUBMISSION: 0.0.0.0:2587
      WAYBILL_SMTP__SUBMISSIONS: 0.0.0.0:2465
      WAYBILL_SMTP__TLS_CERT: /etc/waybill/tls/fullchain.pem
      WAYBILL_SMTP__TLS_KEY: /etc/waybill/tls/privkey.pem
      PGPASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    ports:
      - 127.0.0.1:8025:8025 # plain HTTP, for a proxy on this machine
      - "25:2525"
      - "587:2587"
      - "465:2465"
    volumes:
      - data:/var/lib/waybill # the checkpoint files
      - ${TLS_DIRECTORY:?a directory with fullchain.pem and privkey.pem}:/etc/waybill/tls:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 70s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=200, -c, shared_buffers=256MB,
              -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_USER: waybill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    shm_size: 256mb
    healthcheck:
      # Over TCP, because the image's first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, waybill]
      interval: 5s
      retries: 24
    restart: unless-stopped

volumes:
  data:
  database:

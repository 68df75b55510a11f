FROM python:3.13-slim-bookworm

# The embedded database needs PostgreSQL's programs, but not the package's own cluster.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-common \
    && echo "create_main_cluster = false" >> /etc/postgresql-common/createcluster.conf \
    && apt-get install -y --no-install-recommends postgresql-15 \
    && rm -rf /var/lib/apt/lists/*

RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/waybill waybill \
    && install -d -o waybill -g waybill -m 700 /var/lib/waybill

WORKDIR /usr/src/waybill
COPY requirements/runtime.txt ./
RUN python3 -m venv /opt/waybill \
    && /opt/waybill/bin/pip install --no-cache-dir --requirement runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY api api
COPY engine engine
COPY storage storage
RUN /opt/waybill/bin/pip install --no-cache-dir --no-deps .

ENV PATH=/opt/waybill/bin:$PATH \
    WAYBILL_DATA_DIR=/var/lib/waybill \
    WAYBILL_HTTP__LISTEN=0.0.0.0:8025
USER 10001:10001
WORKDIR /var/lib/waybill
VOLUME /var/lib/waybill
EXPOSE 8025

HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import httpx, os; e = os.environ; httpx.get(f\"http{'s' * bool(e.get('WAYBILL_HTTP__TLS_CERT'))}://127.0.0.1:{e['WAYBILL_HTTP__LISTEN'].rpartition(':')[2]}/readyz\", verify=False, trust_env=False).raise_for_status()"]

ENTRYPOINT ["waybill"]
CMD ["serve"]

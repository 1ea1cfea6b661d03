-- Valid in both SQLite and PostgreSQL. Times are seconds since 1970.

CREATE TABLE tenants (
    name TEXT PRIMARY KEY,
    settings TEXT NOT NULL,
    keep_seconds BIGINT NOT NULL
);

CREATE TABLE api_keys (
    hash TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    revoked BIGINT NOT NULL
);

CREATE TABLE spend (
    month BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    replica TEXT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    estimated_usd DOUBLE PRECISION NOT NULL,
    floor_usd DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (month, tenant, replica)
);

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    time BIGINT NOT NULL,
    novelty DOUBLE PRECISION NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX requests_by_age ON requests (tenant, time);
CREATE INDEX requests_by_novelty ON requests (novelty, id);

CREATE TABLE grades (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    time BIGINT NOT NULL,
    grade TEXT NOT NULL
);
CREATE INDEX grades_by_age ON grades (tenant, time);

CREATE TABLE profiles (
    version BIGINT PRIMARY KEY,
    previous BIGINT NOT NULL,
    time BIGINT NOT NULL,
    body BYTEA NOT NULL
);

-- One row. Version 0 stands for none.
CREATE TABLE live_profile (version BIGINT NOT NULL);
INSERT INTO live_profile VALUES (0);

-- What each replica has set aside from each tenant's budget, for the calls that it has under way.
-- A row whose tenant is empty only shows that its replica is running.
CREATE TABLE reservations (
    replica TEXT NOT NULL,
    tenant TEXT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    time BIGINT NOT NULL,
    PRIMARY KEY (replica, tenant)
);

-- Each row is a time by which the traces of deleted text must be erased. Earlier releases left such traces.
CREATE TABLE erasures (due BIGINT PRIMARY KEY);
INSERT INTO erasures VALUES (0);

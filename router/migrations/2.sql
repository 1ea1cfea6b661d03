-- A day is a number such as 20261227. `spend` stays the authority on a month's total.

CREATE TABLE daily_spend (
    day BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    model TEXT NOT NULL,
    replica TEXT NOT NULL,
    requests BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    saved_usd DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, tenant, model, replica)
);

-- A task is one question, or a whole tool loop. It holds no text. Each replica adds the steps that it has served.
-- Times are milliseconds since 1970 here, truths are 0 or 1, and 0 or '' stands for none.
CREATE TABLE tasks (
    id BIGINT PRIMARY KEY,
    tenant TEXT NOT NULL,
    conversation BIGINT NOT NULL,
    has_session BIGINT NOT NULL,
    began BIGINT NOT NULL,
    last_began BIGINT NOT NULL,
    steps BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    is_agent BIGINT NOT NULL,
    is_stuck BIGINT NOT NULL,
    is_finished BIGINT NOT NULL,
    -- The id in `requests` of the step that finished it.
    last_step TEXT NOT NULL,
    -- 1 once its first step has been answered. The columns down to `is_control` are as that step had them.
    openings BIGINT NOT NULL,
    -- By which its first step is graded, since that got its own id before the task had one.
    alias BIGINT NOT NULL,
    model TEXT NOT NULL,
    named TEXT NOT NULL,
    toolset BIGINT NOT NULL,
    probability DOUBLE PRECISION NOT NULL,
    is_by_text BIGINT NOT NULL,
    control_share DOUBLE PRECISION NOT NULL,
    is_control BIGINT NOT NULL,
    graded BIGINT NOT NULL DEFAULT 0,
    score DOUBLE PRECISION NOT NULL DEFAULT 0
);
CREATE INDEX tasks_by_age ON tasks (tenant, began);
CREATE INDEX tasks_by_alias ON tasks (alias) WHERE alias <> 0;
CREATE INDEX tasks_by_session ON tasks (conversation) WHERE has_session = 1;
CREATE INDEX tasks_of_agents ON tasks (began, id) WHERE is_agent = 1;

-- Grades whose tasks may still be on their way from a replica. A target is a task's id or alias, or a session.
CREATE TABLE task_grades (
    tenant TEXT NOT NULL,
    target BIGINT NOT NULL,
    is_session BIGINT NOT NULL,
    -- It is only for tasks whose own grade is from before this time.
    replaces_until BIGINT NOT NULL,
    graded BIGINT NOT NULL,
    score DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, target)
);

-- The last batch of steps that each replica has added, so that one which is sent again does not count twice.
CREATE TABLE task_batches (replica TEXT PRIMARY KEY, number BIGINT NOT NULL, time BIGINT NOT NULL);

ALTER TABLE daily_spend ADD COLUMN tasks BIGINT NOT NULL DEFAULT 0;

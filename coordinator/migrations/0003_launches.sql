ALTER TABLE tokens ADD COLUMN expires_at BIGINT;

-- What has been found out about each pool of the server's file.
CREATE TABLE pools (
    name     TEXT   PRIMARY KEY,
    -- A digest of its settings. With others, the rest of the row does not count.
    settings TEXT   NOT NULL,
    state    TEXT   NOT NULL        -- JSON: PoolState
);

-- The agents that an engine has been asked for. A row is there before the asking, and stays for a day after its end.
CREATE TABLE launches (
    id         BIGINT PRIMARY KEY,
    pool       TEXT   NOT NULL,
    token_id   TEXT   NOT NULL UNIQUE,
    asked_at   BIGINT NOT NULL,
    -- The engine's name for it, and its last word on it.
    handle     TEXT,
    reason     TEXT,
    -- The one agent that its token is good for, once that has come.
    agent_id   TEXT,
    node       TEXT,                -- JSON: Node
    came_at    BIGINT,
    has_worked BIGINT NOT NULL DEFAULT 0,
    -- How that agent has gone, as a Setback.
    parting    TEXT,
    state      TEXT   NOT NULL,
    ended_at   BIGINT
);
CREATE INDEX launches_by_agent ON launches (agent_id);

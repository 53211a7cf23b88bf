-- One row, once a fleet has served from this database. Its objects bear the same id.
CREATE TABLE installation (
    id TEXT PRIMARY KEY
);

-- What the last few thousand commits have changed, of all that a coordinator keeps in memory.
CREATE TABLE journal (
    id      BIGINT PRIMARY KEY,
    changes TEXT   NOT NULL         -- JSON: Changes
);

-- Logs so short that an object of their own would cost more than their job. They are of its last attempt.
CREATE TABLE short_logs (
    job_id BIGINT NOT NULL,
    step   BIGINT NOT NULL,
    text   TEXT   NOT NULL,
    PRIMARY KEY (job_id, step),
    FOREIGN KEY (job_id, step) REFERENCES checks
);

-- A job's class says so.
ALTER TABLE jobs DROP COLUMN is_alone;

-- 'allowed', 'fresh' or 'never'. A fresh run begins a new generation of its project's builds.
ALTER TABLE runs ADD COLUMN reuse TEXT NOT NULL DEFAULT 'allowed';
CREATE INDEX runs_fresh ON runs (project, id) WHERE reuse = 'fresh';

-- The builds of the last week that others may take over, once all of their checks have passed.
CREATE TABLE precedents (
    -- A digest of the project and the job's spec.
    key        TEXT   NOT NULL,
    -- These two are its Imprint.
    digest     TEXT   NOT NULL,
    paths      TEXT   NOT NULL,     -- JSON: a list of paths
    generation TEXT   NOT NULL,
    job_id     BIGINT NOT NULL REFERENCES jobs,
    attempt    BIGINT NOT NULL,
    built_at   BIGINT NOT NULL,
    PRIMARY KEY (key, digest)
);
CREATE INDEX precedents_by_age ON precedents (built_at);

-- The one project that a token is good for.
ALTER TABLE tokens ADD COLUMN project TEXT;

-- Who did it: the name and id of a token. It is unknown for local runs, and for earlier rows.
ALTER TABLE runs ADD COLUMN submitted_by TEXT;
ALTER TABLE runs ADD COLUMN cancelled_by TEXT;
ALTER TABLE nodes ADD COLUMN drained_by TEXT;
ALTER TABLE acceptances ADD COLUMN accepted_by TEXT;

-- Whether the run's project has a repository, and its source is no commit of that.
ALTER TABLE runs ADD COLUMN unofficial BIGINT NOT NULL DEFAULT 0;

-- This is SQL that SQLite and PostgreSQL both take. Writers take turns, so a new id is the largest
-- so far and one. Times are milliseconds since 1970, by the database's clock. Yes and no are 1 and 0.
-- Words (states, outcomes, kinds) are spelt as in the output of --json, and columns marked JSON
-- hold the types named beside them.

-- One question about a project. A run that has ended never changes.
CREATE TABLE runs (
    id             BIGINT  PRIMARY KEY,
    submission_key TEXT    NOT NULL UNIQUE,
    -- 'fleet', or the process whose local run this is. Only its owner schedules a run.
    owner          TEXT    NOT NULL,
    project        TEXT    NOT NULL,
    question       TEXT    NOT NULL,
    plan           TEXT,
    source         TEXT    NOT NULL,
    git_ref        TEXT,
    git_commit     TEXT,
    dirty          BIGINT  NOT NULL,
    priority       TEXT    NOT NULL,
    trust          TEXT    NOT NULL DEFAULT 'trusted',
    state          TEXT    NOT NULL,
    answer         TEXT,            -- JSON: Answer
    submitted_at   BIGINT  NOT NULL,
    ended_at       BIGINT,
    -- Whether its logs have been removed for their age.
    is_pruned      BIGINT  NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_project ON runs (project, id);
CREATE INDEX runs_running ON runs (owner) WHERE state = 'running';

-- The snapshots that runs have been asked for, and when the last was.
CREATE TABLE sources (
    digest  TEXT   PRIMARY KEY,
    used_at BIGINT NOT NULL
);
CREATE INDEX sources_by_age ON sources (used_at);

-- Apart from its run, whose row is read often and stays small.
CREATE TABLE questions (
    run_id   BIGINT  PRIMARY KEY REFERENCES runs,
    question TEXT NOT NULL,         -- JSON: Question
    rules    TEXT NOT NULL          -- JSON: a list of Rule, the project's own
);

CREATE TABLE exclusions (
    run_id   BIGINT  NOT NULL REFERENCES runs,
    position BIGINT  NOT NULL,
    cell     TEXT    NOT NULL,      -- JSON: Cell
    reason   TEXT    NOT NULL,
    PRIMARY KEY (run_id, position)
);

-- One cell on one source, with a purpose.
CREATE TABLE trials (
    id            BIGINT  PRIMARY KEY,
    run_id        BIGINT  NOT NULL REFERENCES runs,
    key           TEXT    NOT NULL,
    cell_id       TEXT    NOT NULL,
    cell          TEXT    NOT NULL, -- JSON: Cell
    source        TEXT    NOT NULL,
    purpose       TEXT    NOT NULL,
    -- Equal for trials that do the very same, in whatever run.
    work          TEXT    NOT NULL,
    allow_failure TEXT,
    -- JSON: Diagnosis. That of its failed check, if the rest of the run has added to it.
    diagnosis     TEXT,
    UNIQUE (run_id, key)
);
CREATE INDEX trials_by_work ON trials (work);

-- The checks that one agent does in one go.
CREATE TABLE jobs (
    id          BIGINT  PRIMARY KEY,
    run_id      BIGINT  NOT NULL REFERENCES runs,
    key         TEXT    NOT NULL,
    -- The run's, repeated so that the queue is one index.
    owner       TEXT    NOT NULL,
    project     TEXT    NOT NULL,
    priority    TEXT    NOT NULL,
    spec        TEXT    NOT NULL,   -- JSON: JobSpec
    class       TEXT    NOT NULL,   -- JSON: Class. Jobs of one class fit the same agents.
    -- A digest of the project, the priority and the class. The jobs of a lane start in order.
    lane        TEXT    NOT NULL,
    -- For a device job: the job whose tree it runs in.
    build_id    BIGINT  REFERENCES jobs,
    -- 'blocked' (on its build), 'queued', 'running' or 'ended'.
    state       TEXT    NOT NULL,
    queued_at   BIGINT  NOT NULL,
    -- The attempt whose results count: its number, its agent, the ids of its GPUs,
    -- whether it has the agent to itself, and whether the agent has said that it runs it.
    attempt     BIGINT  NOT NULL DEFAULT 0,
    agent_id    TEXT,
    gpus        TEXT    NOT NULL DEFAULT '[]',
    is_alone    BIGINT  NOT NULL DEFAULT 0,
    has_begun   BIGINT  NOT NULL DEFAULT 0,
    -- Who must keep this build's tree while it or one of its device jobs is unended:
    -- 'agent' or 'coordinator'.
    tree        TEXT,
    facts       TEXT,               -- JSON: Facts
    -- The job whose result this one took over instead of running.
    reused_from BIGINT  REFERENCES jobs,
    UNIQUE (run_id, key)
);
CREATE INDEX jobs_queue ON jobs (owner, lane, id) WHERE state = 'queued';
CREATE INDEX jobs_running ON jobs (agent_id) WHERE state = 'running';
CREATE INDEX jobs_unended_by_run ON jobs (run_id, state) WHERE state <> 'ended';
CREATE INDEX jobs_unended_by_build ON jobs (build_id) WHERE state <> 'ended';
CREATE INDEX jobs_with_trees ON jobs (tree, agent_id) WHERE tree IS NOT NULL;

-- The GPUs that running jobs hold.
CREATE TABLE bookings (
    owner   TEXT   NOT NULL,
    machine TEXT   NOT NULL,
    gpu     TEXT   NOT NULL,
    job_id  BIGINT NOT NULL REFERENCES jobs,
    PRIMARY KEY (owner, machine, gpu)
);
CREATE INDEX bookings_by_job ON bookings (job_id);

-- Cells that differ only in where they run share a build job.
CREATE TABLE trial_jobs (
    trial_id BIGINT  NOT NULL REFERENCES trials,
    job_id   BIGINT  NOT NULL REFERENCES jobs,
    PRIMARY KEY (trial_id, job_id)
);
CREATE INDEX trial_jobs_by_job ON trial_jobs (job_id);

-- Counted when claimed, so that a job that kills its agents does not go round for ever.
CREATE TABLE attempts (
    job_id     BIGINT  NOT NULL REFERENCES jobs,
    number     BIGINT  NOT NULL,
    agent_id   TEXT    NOT NULL,
    node       TEXT    NOT NULL,
    claimed_at BIGINT  NOT NULL,
    ended_at   BIGINT,
    -- Why it did not count, as a Setback and in words.
    setback    TEXT,
    reason     TEXT,
    PRIMARY KEY (job_id, number)
);

-- Made with their job. The outcome is NULL until the check has ended.
CREATE TABLE checks (
    job_id    BIGINT  NOT NULL REFERENCES jobs,
    step      BIGINT  NOT NULL,
    name      TEXT    NOT NULL,
    label     TEXT,
    -- In a comparison: whether it is done on the base.
    on_base   BIGINT  NOT NULL,
    threshold TEXT,
    outcome   TEXT,
    reason    TEXT,
    seconds   DOUBLE PRECISION NOT NULL DEFAULT 0,
    timed_out BIGINT  NOT NULL DEFAULT 0,
    diagnosis TEXT,                 -- JSON: Diagnosis
    PRIMARY KEY (job_id, step)
);

CREATE TABLE tests (
    job_id   BIGINT  NOT NULL,
    step     BIGINT  NOT NULL,
    position BIGINT  NOT NULL,
    name     TEXT    NOT NULL,
    outcome  TEXT    NOT NULL,
    seconds  DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (job_id, step, position),
    FOREIGN KEY (job_id, step) REFERENCES checks
);

CREATE TABLE measurements (
    job_id           BIGINT NOT NULL,
    step             BIGINT NOT NULL,
    position         BIGINT NOT NULL,
    name             TEXT   NOT NULL,
    value            DOUBLE PRECISION NOT NULL,
    unit             TEXT   NOT NULL,
    better           TEXT,
    process          BIGINT NOT NULL,
    hardware         TEXT,
    gpu              TEXT,
    driver           TEXT,
    clock_mhz        BIGINT,
    memory_clock_mhz BIGINT,
    throttling       TEXT   NOT NULL, -- JSON: a list of Throttle
    PRIMARY KEY (job_id, step, position),
    FOREIGN KEY (job_id, step) REFERENCES checks
);

CREATE TABLE kernels (
    job_id       BIGINT NOT NULL,
    step         BIGINT NOT NULL,
    position     BIGINT NOT NULL,
    name         TEXT   NOT NULL,
    arch         TEXT   NOT NULL,
    registers    BIGINT NOT NULL,
    spill_bytes  BIGINT NOT NULL,
    stack_bytes  BIGINT NOT NULL,
    shared_bytes BIGINT NOT NULL,
    occupancy    DOUBLE PRECISION,
    PRIMARY KEY (job_id, step, position),
    FOREIGN KEY (job_id, step) REFERENCES checks
);

-- The runs at which the steps in their project's figures are known, and need no more mention.
CREATE TABLE acceptances (
    run_id      BIGINT PRIMARY KEY REFERENCES runs,
    series      TEXT   NOT NULL, -- JSON: a list of names
    reason      TEXT   NOT NULL,
    accepted_at BIGINT NOT NULL
);

CREATE TABLE tokens (
    id         TEXT   PRIMARY KEY,
    -- SHA-256. A token is 192 random bits, so it needs neither salt nor a slow hash.
    hash       TEXT   NOT NULL UNIQUE,
    role       TEXT   NOT NULL,
    name       TEXT,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);

-- The agent processes that hold a lease. It covers all of their attempts and build trees.
CREATE TABLE agents (
    id          TEXT   PRIMARY KEY,
    owner       TEXT   NOT NULL,
    -- That with which it first came. An agent inside the process has none.
    token_id    TEXT,
    name        TEXT   NOT NULL,
    node        TEXT   NOT NULL,    -- JSON: Node
    heard_at    BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
);
CREATE INDEX agents_by_name ON agents (owner, name);

-- What outlasts a node's agents.
CREATE TABLE nodes (
    owner             TEXT   NOT NULL,
    name              TEXT   NOT NULL,
    node              TEXT   NOT NULL, -- JSON: Node, as it was last heard of
    heard_at          BIGINT NOT NULL,
    is_drained        BIGINT NOT NULL DEFAULT 0,
    drain_reason      TEXT,
    quarantined_until BIGINT,
    quarantine_reason TEXT,
    -- How many jobs in a row had an error here, and none on another node.
    strikes           BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (owner, name)
);

CREATE TABLE sick_gpus (
    owner  TEXT NOT NULL,
    node   TEXT NOT NULL,
    gpu    TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (owner, node, gpu),
    FOREIGN KEY (owner, node) REFERENCES nodes ON DELETE CASCADE
);

-- The hooks of the last week. A hook only says what to look at again.
CREATE TABLE deliveries (
    project     TEXT   NOT NULL,
    id          TEXT   NOT NULL,
    subject     TEXT,               -- JSON: Subject. NULL once it has been looked at.
    received_at BIGINT NOT NULL,
    PRIMARY KEY (project, id)
);
CREATE INDEX deliveries_open ON deliveries (project) WHERE subject IS NOT NULL;
CREATE INDEX deliveries_by_age ON deliveries (received_at);

-- What is being done for each pull request, branch, tag and schedule of a project.
CREATE TABLE watches (
    project  TEXT NOT NULL,
    kind     TEXT NOT NULL,
    name     TEXT NOT NULL,
    state    TEXT NOT NULL,         -- JSON: by its kind, Timestamp, Watch or Routine
    -- New with each change, so that none is made on a state that has been overtaken.
    revision TEXT NOT NULL,
    PRIMARY KEY (project, kind, name)
);

-- The outbox. A post replaces any that still waits for the same place, and takes a new id.
CREATE TABLE posts (
    project TEXT   NOT NULL,
    place   TEXT   NOT NULL,
    id      BIGINT NOT NULL,
    post    TEXT   NOT NULL,        -- JSON: Post
    PRIMARY KEY (project, place)
);

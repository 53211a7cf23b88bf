-- What a failed test said.
ALTER TABLE tests ADD COLUMN message TEXT;

-- The committer's date of git_commit. It is unknown for the runs that were stored before this column.
ALTER TABLE runs ADD COLUMN committed_at BIGINT;

-- The cells that have been given a GPU. On a fleet, merely building one of them is no pass.
CREATE TABLE gpu_cells (
    project TEXT NOT NULL,
    cell_id TEXT NOT NULL,
    PRIMARY KEY (project, cell_id)
);
INSERT INTO gpu_cells
SELECT DISTINCT project, cell_id
FROM jobs JOIN trial_jobs ON job_id = jobs.id JOIN trials ON trials.id = trial_id
WHERE gpus <> '[]' AND purpose = 'plan';

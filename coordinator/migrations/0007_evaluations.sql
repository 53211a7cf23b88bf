-- A run is evaluated outside the write lock. Its revision rises whenever its results change, so that
-- an answer which was computed from older results can be discarded.
ALTER TABLE runs ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN needs_evaluation BIGINT NOT NULL DEFAULT 0;
-- Whether the run's jobs have been cancelled. The run ends with its next evaluation.
ALTER TABLE runs ADD COLUMN is_cancelling BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_to_evaluate ON runs (id) WHERE needs_evaluation = 1;

CREATE INDEX trials_by_cell ON trials (run_id, cell_id);

-- A row means that a coordinator is deleting source files, and will stop by the deadline.
CREATE TABLE deletions (
    id       TEXT   PRIMARY KEY,
    deadline BIGINT NOT NULL
);

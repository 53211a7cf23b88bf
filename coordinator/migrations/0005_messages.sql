-- What a failed test said.
ALTER TABLE tests ADD COLUMN message TEXT;

-- The committer's date of git_commit. It is unknown for the runs that were stored before this column.
ALTER TABLE runs ADD COLUMN committed_at BIGINT;

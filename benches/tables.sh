#!/usr/bin/env bash
# Usage: benches/tables.sh KERNELYARD [FOLDER]
# Stores 10 million checks, and times a compatibility table over them against DuckDB on the same
# Parquet files; then a run page of 2,000 cells. It takes sqlite3, duckdb, curl, 10 GB and a machine
# that is otherwise idle. With a FOLDER, the data is kept there and used again.
set -euo pipefail
kernelyard=$(realpath "$1")
scratch=$(realpath "${2:-$(mktemp -d)}")
kept=${2:-}
server=
trap '[ -z "$server" ] || kill "$server"; [ -n "$kept" ] || rm -rf "$scratch"' EXIT
export KERNELYARD_HOME=$scratch/home
unset KERNELYARD_COORDINATOR KERNELYARD_DATABASE
mkdir -p "$scratch/project"
cd "$scratch/project"

# One real run of 2,000 cells with four checks each, and 1,249 copies of it.
fill() {
  cat >kernelyard.toml <<'END'
name = "bench"
discover.command = ["true"]
compile.command = ["sh", "-c", "[ ${a}${b} != 37 ] || { echo 'a.cu(1): error: no such thing'; false; }"]
test = [{ command = ["true"] }]
bench = [{ command = ["echo", "sum,2,ms"], format = "csv" }]
[axes]
a = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
b = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
c = [0, 1, 2, 3, 4]
d = [0, 1, 2, 3]
END
  "$kernelyard" run >/dev/null 2>&1 || [ $? = 1 ]
  sqlite3 "$KERNELYARD_HOME/kernelyard.db" >/dev/null <<'END'
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;
CREATE TEMP TABLE copies AS SELECT value AS n, value * 4000 AS shift FROM generate_series(1, 1249);
CREATE TEMP TABLE first_jobs AS SELECT * FROM jobs;
CREATE TEMP TABLE first_trials AS SELECT * FROM trials;
CREATE TEMP TABLE first_links AS SELECT * FROM trial_jobs;
CREATE TEMP TABLE first_checks AS SELECT * FROM checks;
-- Every tenth is on a branch.
INSERT INTO runs (id, submission_key, owner, project, question, plan, source, git_ref, git_commit, dirty, priority, trust,
                  state, answer, submitted_at, ended_at)
  SELECT id + n, n, owner, project, question, plan, source,
  iif(n % 10 = 5, 'refs/heads/other', 'refs/heads/main'), lower(hex(randomblob(20))), 0, priority, trust,
  state, answer, submitted_at + n, ended_at + n FROM copies CROSS JOIN (SELECT * FROM runs LIMIT 1);
INSERT INTO questions SELECT 1250, question, rules FROM questions;
INSERT INTO jobs (id, run_id, key, owner, project, priority, spec, class, lane, state, queued_at)
  SELECT id + shift, n + 1, id, '', project, priority, '', class, '', state, 0 FROM copies CROSS JOIN first_jobs;
INSERT INTO trials (id, run_id, key, cell_id, cell, source, purpose, work)
  SELECT id + shift, n + 1, id, cell_id, cell, '', purpose, '' FROM copies CROSS JOIN first_trials;
INSERT INTO trial_jobs SELECT trial_id + shift, job_id + shift FROM copies CROSS JOIN first_links;
-- One check in a hundred fails by chance.
INSERT INTO checks SELECT job_id + shift, step, name, label, on_base, threshold,
  iif(random() % 100 = 0, 'failed', outcome), reason, abs(random() % 100000) / 1000.0, timed_out, diagnosis
  FROM copies CROSS JOIN first_checks;
-- The run whose page is timed has as many packages as a CUDA cell.
UPDATE jobs SET facts = json_set(facts, '$.packages',
  json((SELECT json_group_array('some-package-' || value || '=12.9.86=h85509e4_2') FROM generate_series(1, 30))))
  WHERE run_id = 1 AND facts IS NOT NULL;
END
  local start=$SECONDS
  "$kernelyard" table >/dev/null
  echo "making the Parquet copy from nothing: $((SECONDS - start)) s"
}
[ -d "$KERNELYARD_HOME/analysis" ] || fill
"$kernelyard" query "SELECT count(*) AS checks FROM checks" | xargs
du -sh "$KERNELYARD_HOME/analysis" | cut -f1 | sed 's/^/Parquet: /'

"$kernelyard" serve --listen 127.0.0.1:0 >"$scratch/address" 2>"$scratch/log" &
server=$!
until url=$(grep -m 1 -o 'http.*' "$scratch/address"); do sleep 0.1; done

# Of 31 times in seconds, on stdin.
summary() {
  awk '{ print $1 * 1000 }' | tee "$scratch/times" | sort -n |
    awk -v first="$scratch/times" 'NR == 16 { middle = $1 } END { getline one <first; printf "median %.0f ms, first %.0f ms\n", middle, one }'
}
fetch() {
  for _ in {1..31}; do
    curl --silent --fail --noproxy '*' --output "$scratch/answer" --write-out '%{time_total}\n' "$url$1"
  done | summary
}
duck() {
  {
    echo "SET autoinstall_known_extensions = false;"
    for table in runs cells; do
      echo "CREATE VIEW $table AS FROM '$KERNELYARD_HOME/analysis/$table/*.parquet';"
    done
    echo .timer on
    for _ in {1..31}; do
      echo "WITH results AS NOT MATERIALIZED (FROM cells WHERE reach > 1 AND run IN
              (SELECT run FROM runs WHERE project = 'bench' AND question = 'plan' AND git_ref = 'refs/heads/main')),
            newest AS ($1)
            SELECT regexp_extract(axes, '\"a\":\"(.)', 1), regexp_extract(axes, '\"b\":\"(.)', 1),
              if(count(DISTINCT outcome) > 1, 'mixed', min(outcome)), min(cause), min(reason), min(run) FROM newest GROUP BY 1, 2;"
    done
  } | duckdb -csv | grep -oP 'real \K[0-9.]+' | summary
}

echo "table, as JSON over HTTP: $(fetch '/api/v1/projects/bench/table?rows=a&columns=b')"
echo "table, as a page: $(fetch '/projects/bench/table?rows=a&columns=b')"
echo "the server's peak memory: $(awk '/VmHWM/ { printf "%.0f MiB", $2 / 1024 }' "/proc/$server/status")"
echo "DuckDB $(duckdb --version), by a join: $(duck 'FROM cells JOIN (SELECT setup, max(run) AS run FROM results GROUP BY setup) USING (setup, run)')"
echo "DuckDB, by arg_max: $(duck 'SELECT arg_max(axes, run) AS axes, arg_max(outcome, run) AS outcome, arg_max_null(cause, run) AS cause,
  arg_max_null(reason, run) AS reason, max(run) AS run FROM results GROUP BY setup')"
echo "the front page: $(fetch /projects/bench)"
echo "a run page of 2,000 cells: $(fetch /runs/1)"

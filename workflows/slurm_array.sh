#!/bin/bash
# Run a manifest as a SLURM job array, then summarize it. From the environment that has
# wsi-pipeline, on a file system that the nodes share:
#
#     workflows/slurm_array.sh MANIFEST RESULTS [OPTIONS OF run...]
#
# JOBS, CPUS and MEMORY size the array and each of its jobs. sbatch reads its own variables, such
# as SBATCH_PARTITION and SBATCH_TIMELIMIT. Run this again to go on after a job hit its limit.
set -euo pipefail

manifest=${1:?Usage: $0 MANIFEST RESULTS [OPTIONS OF run...]}
results=${2:?Usage: $0 MANIFEST RESULTS [OPTIONS OF run...]}
shift 2
jobs=${JOBS:-20}
cpus=${CPUS:-8}
memory=${MEMORY:-$((cpus * 1500))M}

# Find the manifest's problems once, here, and not in every job.
python - "$manifest" <<'CHECK'
import sys

from wsi_pipeline import UsageError, collect_slides

try:
    collect_slides(sys.argv[1])
except UsageError as error:
    sys.exit(f"error: {error}")
CHECK
mkdir -p "$results/.logs"

array=$(
    sbatch --parsable --job-name=wsi-slides --array="1-$jobs" --cpus-per-task="$cpus" \
        --mem="$memory" --output="$results/.logs/%A-%a.log" \
        /dev/stdin "$manifest" -o "$results" "$@" <<'JOB'
#!/bin/bash
exec wsi-pipeline run "$@" --no-summarize --workers "$SLURM_CPUS_PER_TASK" \
    --part "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX"
JOB
)

# "afterany", so that failed and unfinished slides still reach the tables, with their reasons.
summary=$(
    sbatch --parsable --job-name=wsi-summarize --dependency="afterany:${array%;*}" \
        --mem="$memory" --output="$results/.logs/%j-summarize.log" /dev/stdin "$results" <<'JOB'
#!/bin/bash
exec wsi-pipeline summarize "$@"
JOB
)
echo "Submitted the slides as job ${array%;*} and the summary as job ${summary%;*}."
echo "Logs are in $results/.logs"

#!/bin/bash
#SBATCH --job-name=poisson
#SBATCH --ntasks=4
#SBATCH --time=00:10:00

# Run this on a login node, in a folder that the compute nodes can read:
#
#     bash examples/poisson.slurm -degree 2
#
# It generates and compiles the kernels there, packs them into one file, and submits itself.
# The job then needs no compiler, and only its rank 0 opens that file.
set -euo pipefail

if [[ ${1-} != --job ]]; then
    script=$(realpath "$0")
    solver=$(dirname "$script")/poisson_petsc.py
    # A bundle for each submission: a job that is still queued keeps the kernels made for it.
    bundle=$(mktemp "$PWD/kernels-XXXXXX.spmd")

    # Keys do not depend on the number of ranks, so one rank warms the cache for any job.
    SPMD_FROZEN=0 python "$solver" "$@"
    python -m spmdcache cache export "$bundle"
    sbatch "$script" --job "$solver" "$bundle" "$@"
else
    # Slurm runs a copy of this script, so the paths come as arguments.
    solver=$2
    export SPMD_CACHE_LAYERS=$3
    shift 3

    export SPMD_FROZEN=1 # a kernel that was not warmed is an error, not a wait
    export SPMD_STRICT=1 # every call checks that all ranks ask for the same kernel
    srun python "$solver" "$@"
fi

#!/bin/bash
#SBATCH --job-name=ensemble
#SBATCH --time=00:10:00

# Run this on a login node, in a folder that the compute nodes can read and write:
#
#     bash examples/ensemble.slurm MEMBERS RANKS_PER_MEMBER CELLS
#
# It submits two jobs. A small one has one rank for each member, since members use forms that a
# serial run never reaches, and packs their kernels into one file. The large one starts if that
# went well, and generates nothing. Give both the same kind of node: PyOP2 tunes for the CPU.
# Where the site's MPI works with srun, srun can stand for mpiexec.
set -euo pipefail

case ${1-} in
--warm)
    model=$2 bundle=$3 members=$4
    # A cache of this job's own, shared by the members, so that the bundle has nothing else.
    export SPMD_CACHE_DIR=$bundle.cache SPMD_FROZEN=0
    mpiexec -n "$SLURM_NTASKS" python -m spmdcache run "$model" "$members" 2
    python -m spmdcache cache export "$bundle"
    rm -r "$SPMD_CACHE_DIR"
    ;;
--run)
    model=$2 bundle=$3 members=$4 cells=$5
    # A kernel that was not warmed is an error, not a wait. SPMD_FROZEN=warn would list them all.
    export SPMD_CACHE_DIR=off SPMD_CACHE_LAYERS=$bundle SPMD_FROZEN=1
    mpiexec -n "$SLURM_NTASKS" python -m spmdcache run "$model" "$members" "$cells"
    ;;
*)
    usage="give MEMBERS RANKS_PER_MEMBER CELLS"
    members=${1:?$usage} ranks=${2:?$usage} cells=${3:?$usage}
    # Slurm runs a copy of this script, so the paths go as arguments.
    script=$(realpath "$0")
    model=$(dirname "$script")/firedrake_ensemble_sweep.py
    bundle=$(mktemp "$PWD/kernels-XXXXXX.spmd")
    warm=$(sbatch --parsable --ntasks="$members" "$script" --warm "$model" "$bundle" "$members")
    sbatch --ntasks=$((members * ranks)) --dependency="afterok:${warm%;*}" --kill-on-invalid-dep=yes \
        "$script" --run "$model" "$bundle" "$members" "$cells"
    ;;
esac

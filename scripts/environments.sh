# Sourced by the other scripts: builds the environments that they run in, under .envs/.
# PYTHON names the interpreter for the virtual environments, and SPMDCACHE_ENVS another folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
envs=${SPMDCACHE_ENVS:-$root/.envs}

# Let a small machine, or root in a container, run more ranks than it has cores.
export MPIR_CVAR_ENABLE_HEAVY_YIELD=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_btl=self,sm OMPI_MCA_pml=ob1 OMPI_MCA_mpi_yield_when_idle=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

die() {
    echo "$*" >&2
    exit 2
}

# once NAME WHAT COMMAND...: run a set-up step, unless it has succeeded with these inputs.
once() {
    local stamp=$envs/$1/.done-$2 log=$envs/$1.log inputs
    shift 2
    inputs=$(echo "$root $*" | cat - "$root"/{pyproject.toml,scripts/constraints.txt,scripts/environments.sh} | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$inputs" ] && return
    echo "setting up ${stamp%/*} ..." >&2
    mkdir -p "$envs"
    "$@" >"$log" 2>&1 || die "$(tail -n 40 "$log")"
    echo "$inputs" >"$stamp"
}

# make_venv NAME PIP_ARGUMENT...
make_venv() {
    local prefix=$envs/$1 python=${PYTHON:-python3}
    shift
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "needs Python 3.11 or later: set PYTHON")' &&
        { [ -x "$prefix/bin/python" ] || "$python" -m venv "$prefix"; } &&
        "$prefix/bin/python" -m pip install -q -c "$root/scripts/constraints.txt" "$@"
}

# use_venv NAME EXTRAS: this checkout with those extras, first on PATH.
use_venv() {
    once "$1" "$2" make_venv "$1" -e "$root[$2]"
    export PATH=$envs/$1/bin:$PATH
}

make_conda() {
    local prefix=$envs/$1 tool
    shift
    tool=$(type -P micromamba mamba conda | head -n 1)
    [ -n "$tool" ] || { echo "this needs micromamba, mamba or conda on PATH" && return 1; }
    [ -x "$prefix/bin/python" ] ||
        "$tool" create -y -q -p "$prefix" --override-channels -c conda-forge pip "$@"
}

make_petsc() {
    make_conda petsc python=3.12 'petsc=*=*real*' petsc4py mpi4py mpich &&
        python -m pip install -q -e "$root" pytest pytest-xdist loopy 'islpy<2026.2'
}

# make_dolfinx NAME RELEASE
make_dolfinx() {
    make_conda "$1" python=3.12 "fenics-dolfinx=$2" mpich &&
        python -m pip install -q -e "$root" pytest pytest-xdist
}

# make_firedrake NAME RELEASE
# Firedrake is built against conda-forge's PETSc, so without build isolation, and its wheel suits
# no other environment. So is h5py, where conda-forge has none for that PETSc's HDF5. Their Cython
# glue builds several times faster at -O0.
make_firedrake() {
    local conda pins built
    case $2 in
    2025.10)
        conda=('petsc=3.24=*real*' petsc4py=3.24 'h5py=*=mpi_openmpi*')
        pins=(fenics-ufl==2025.2.1 firedrake-fiat==2025.10.1 petsctools pyadjoint-ad==2025.10.0)
        built=(firedrake==2025.10.4)
        ;;
    2026.4)
        conda=('petsc=3.25=*real*' petsc4py=3.25 'h5py=*=mpi_openmpi*')
        pins=(fenics-ufl==2025.3.0 firedrake-fiat==2026.4.0 petsctools==2026.0 pyadjoint-ad==2026.9)
        built=(firedrake==2026.4.3)
        ;;
    2026.10)
        conda=('petsc=3.26.0=*real*' petsc4py=3.26.0)
        pins=(fenics-ufl==2026.2 firedrake-fiat==2026.10 firedrake-rtree petsctools pyadjoint-ad)
        built=(--no-binary h5py h5py firedrake==2026.10.0)
        ;;
    esac
    make_conda "$1" python=3.12 "${conda[@]}" openmpi mpi4py \
        c-compiler cxx-compiler fortran-compiler cython numpy scipy pkg-config &&
        python -m pip install -q -e "$root" pytest pytest-xdist mpi-pytest matplotlib "${pins[@]}" \
            'decorator<=4.4.2' immutabledict 'islpy<2026.2' libsupermesh loopy pkgconfig progress \
            pybind11 pytools requests rtree sympy &&
        CC=mpicc CXX=mpicxx CFLAGS="-O0 -g0" CXXFLAGS="-O0 -g0" HDF5_MPI=ON HDF5_DIR=$PETSC_DIR \
            python -m pip install -q --no-build-isolation --no-deps --no-cache-dir "${built[@]}"
}

# use_host NAME: hosts cannot share an environment. A name without a release is the newest one.
use_host() {
    local release
    case $1 in
    petsc) release= ;;
    dolfinx) release=0.11 ;;
    firedrake) release=2026.10 ;;
    dolfinx-0.10 | firedrake-2026.4 | firedrake-2025.10) release=${1#*-} ;;
    *) die "there is no recipe for $1" ;;
    esac
    export PATH=$envs/$1/bin:$PATH
    hash -r
    if [ "${1%-*}" = firedrake ]; then
        # PyOP2 picks its flags by the first word of `mpicc --version`, which must be gcc.
        export PETSC_DIR=$envs/$1 OMPI_CC=gcc OMPI_CXX=g++
    fi
    once "$1" host "make_${1%-*}" "$1" "$release"
}

# use_python python3.N | python3.Nt: sets PYTHON to conda-forge's. The t is the free-threaded build.
use_python() {
    case $1 in
    *t) once "$1" conda make_conda "$1" "python-freethreading=${1//[a-z]/}" ;;
    *) once "$1" conda make_conda "$1" "python=${1#python}" ;;
    esac
    export PYTHON=$envs/$1/bin/python
}

# shellcheck shell=bash
# Sourced by the scripts here: installs what is missing, and builds. They run from the repository's root.

# shellcheck disable=SC2034
{
  library_packages=(g++ cmake make openmpi-bin libopenmpi-dev libboost-dev libspdlog-dev nlohmann-json3-dev)
  program_packages=(libcli11-dev libeigen3-dev zlib1g-dev)
}
dataset=${DATASET_DIR:-/usr/share/datasets/fashion-mnist}
read -ra cmake_arguments <<<"${CMAKE_ARGS:-}"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
PATH=$PATH:/usr/sbin:/sbin

have() { command -v "$1" >/dev/null; }

# The Debian names of the libraries that CMake finds, wherever they came from.
probe_libraries() {
  local scratch
  scratch=$(mktemp -d)
  cmake -S scripts/probe -B "$scratch" "${cmake_arguments[@]}" 2>/dev/null | sed -n 's/^-- provided: //p'
  rm -rf "$scratch"
}

# Whether the machine has what a package would bring. On a cluster it comes from a module, of which dpkg knows nothing.
provided() {
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" != installed ] || return 0
  case $1 in
    g++) have "${CXX:-c++}" ;;
    make) have make || have ninja ;;
    cmake | git | pkg-config) have "$1" ;;
    openmpi-bin) have mpirun ;;
    iproute2) have ip && have tc ;;
    slurm-client) have srun ;;
    slurmctld | slurmd) have "$1" ;;
    *)
      : "${probed_libraries=$(probe_libraries)}"
      grep -qxF -- "$1" <<<"$probed_libraries"
      ;;
  esac
}

# Installs those of the packages that are not provided. It fails, saying why, if it cannot.
install_missing() {
  local package missing=() as_root=()
  for package; do provided "$package" || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0

  echo "Missing packages: ${missing[*]}"
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  if have apt-get && have "${as_root[0]:-apt-get}"; then
    echo "Installing them with ${as_root[*]:+sudo }apt-get."
    # One broken source should not stop an install from the others.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" &&
      return 0
  fi
  echo "Cannot install ${missing[*]}. Those are Debian's names: have them installed, or load modules that provide them." >&2
  echo "With no root, conda gives all that C++ needs: conda env create -f environment.yml && conda activate towline" >&2
  return 1
}

has_dataset() { compgen -G "$dataset/train-images-idx3-ubyte*" >/dev/null; }

# Sees that $dataset holds Fashion-MNIST. Unless DATASET_DIR says where it is, that may take a download, but never root.
find_dataset() {
  local scratch
  ! has_dataset || return 0
  if [ -z "${DATASET_DIR:-}" ]; then
    dataset=$PWD/build-dataset
    ! has_dataset || return 0
    echo "Downloading Fashion-MNIST to $dataset."
    scratch=$(mktemp -d)
    download_dataset "$scratch" && mkdir -p "$dataset" && find "$scratch" -name '*-ubyte.gz' -exec mv -t "$dataset" {} +
    rm -rf "$scratch"
    ! has_dataset || return 0
  fi
  echo "There is no Fashion-MNIST in $dataset. Set DATASET_DIR to a folder with its four files." >&2
  return 1
}

download_dataset() (
  cd "$1" || exit
  if have apt-get && apt-get download -qq dataset-fashion-mnist 2>/dev/null; then
    dpkg-deb --extract ./*.deb .
  else
    curl --fail --fail-early --silent --show-error --location --connect-timeout 20 --remote-name-all \
      https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/{train,t10k}-{images-idx3,labels-idx1}-ubyte.gz
  fi
)

# configure FOLDER [cmake arguments]
configure() {
  local first_time=()
  if [ ! -e "$1/CMakeCache.txt" ]; then
    ! have ninja || first_time+=(-G Ninja)
    ! have ccache || first_time+=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache)
  fi
  cmake -S . -B "$1" --no-warn-unused-cli "${first_time[@]}" "${@:2}" "${cmake_arguments[@]}"
}

# compile FOLDER [target...]
compile() {
  local cores
  cores=$(nproc)
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$((cores < 16 ? cores : 16))}" ${2:+--target "${@:2}"}
}

# Builds the benchmark, towline-info and the trainers in FOLDER. A new folder leaves out the tests, and so needs no Catch2.
build_programs() {
  local tests=()
  [ -e "$1/CMakeCache.txt" ] || tests=(-DBUILD_TESTING=OFF)
  configure "$1" -DTOWLINE_BUILD_PROGRAMS=ON "${tests[@]}"
  compile "$1" towline-bench towline-info towline-trainer towline-resilient
}

# The launcher of the MPI that FOLDER was built with.
launcher_of() { sed -n 's/^MPIEXEC_EXECUTABLE:[A-Z]*=//p' "$1/CMakeCache.txt"; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$1"; }

# What run, test and lint share. Everything here prints to stderr and leaves stdin unread.
# shellcheck shell=bash

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$(realpath -m "${LUNAFUSE_BUILD:-$root/build}")
venv=$(realpath -m "${LUNAFUSE_VENV:-$build/venv}")
torch_env=${XDG_CACHE_HOME:-$HOME/.cache}/lunafuse-torch
oldest_toolkit=${XDG_CACHE_HOME:-$HOME/.cache}/lunafuse-cuda-12.0

build_packages=(gcc libc6-dev pkg-config meson ninja-build liblua5.4-dev libopenblas0 libxxhash-dev
  libzip-dev libjansson-dev libedit-dev)
test_packages=(g++ openmpi-bin lua5.4 lua-unit libcmocka-dev python3-dev python3-venv luarocks git
  locales)

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Installs those of the named Debian packages that are missing. On other systems, meson will name
# whatever it cannot find.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local installed package missing=() as_root=()
  installed=$(dpkg-query --show --showformat '${db:Status-Status}:${Package} ' "$@" 2>/dev/null) || true
  for package; do
    [[ " $installed" == *" installed:$package "* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, first run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  # One unreachable repository fails the update, yet the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" ||
    die "could not install ${missing[*]}"
} </dev/null >&2

# Runs a command while no other script is changing the build folder.
with_build_lock() {
  mkdir -p "$build"
  flock --close "$build" "$@"
} </dev/null >&2

# Sets up the build folder if need be, and applies any given meson options.
configure() {
  if [[ ! -f $build/build.ninja ]]; then
    with_build_lock meson setup "$build" "$root" "$@"
  elif (($#)); then
    with_build_lock meson configure "$build" "$@"
  fi
}

# Brings the given targets, or all, up to date, in silence if they are already.
compile() {
  [[ $(ninja -C "$build" -n "$@" 2>&1) == *"no work to do"* ]] || with_build_lock ninja -C "$build" "$@"
}

# Gives the tests a Python environment of their own. It is made from the system's Python, as the
# first on the PATH may be of any age.
install_python_packages() {
  local wanted=$root/tests/requirements.txt installed=$venv/requirements.txt
  cmp --silent "$wanted" "$installed" && return
  say "installing tests/requirements.txt in $venv"
  with_build_lock env PATH="/usr/bin:$PATH" python3 -m venv "$venv"
  with_build_lock env -u PYTHONPATH "$venv/bin/python3" -m pip install --quiet --requirement "$wanted"
  cp "$wanted" "$installed"
}

# PyPI's PyTorch comes with gigabytes of CUDA, while conda-forge has one for the CPU alone.
install_pytorch() {
  [[ -f $torch_env/complete ]] && return
  if ! command -v micromamba >/dev/null; then
    say "the tests on PyTorch and JAX are skipped, as micromamba is not there to install them"
    return
  fi
  say "installing PyTorch and JAX in $torch_env"
  micromamba create --yes --quiet --prefix "$torch_env" --override-channels --channel conda-forge \
    'pytorch=*=cpu_generic*' 'jaxlib=*=cpu*' jax numpy </dev/null >&2
  touch "$torch_env/complete"
}

# NVRTC and the headers of the oldest CUDA that lunafuse supports, as pip's wheels: about 45 MB.
# The wheel of 12.0's libcu++ lacks most of its files, and 12.4's is the hardest on our C headers.
install_oldest_toolkit() {
  [[ -f $oldest_toolkit/complete ]] && return
  install_python_packages
  say "installing NVRTC 12.0 in $oldest_toolkit"
  env -u PYTHONPATH "$venv/bin/python3" -m pip install --quiet --no-deps --upgrade \
    --target "$oldest_toolkit" nvidia-cuda-{nvrtc,runtime,nvcc}-cu12'==12.0.*' \
    'nvidia-cuda-cccl-cu12==12.4.*' </dev/null >&2
  touch "$oldest_toolkit/complete"
}

# Installs what the tests need, and brings the given targets up to date.
prepare_tests() {
  install_packages "${build_packages[@]}" "${test_packages[@]}"
  install_python_packages
  # A build folder learns of new options only when it is brought up to date.
  if [[ -f $build/build.ninja ]]; then compile build.ninja; fi
  local torch_python=
  if [[ -f $torch_env/complete ]]; then torch_python=$torch_env/bin/python3; fi
  configure -Dtests=enabled -Dtest_python="$venv/bin/python3" -Dtorch_python="$torch_python"
  compile "$@"
}

#!/bin/sh
# Install pbrl into .venv, with the system programs that it needs.
#
#   deploy/setup.sh [dev | bench]     `dev` adds the test tools and Meta-World, `bench` the benchmark's peers.
#
# PYTHON names the interpreter to build .venv from. TORCH names a build of torch, such as cpu, cu126
# or cu130, in place of the one that suits this machine; it is remembered, until TORCH=auto.
# Running it again changes only what is missing.
set -eu
cd "$(dirname "$0")/.."
extra=${1:-}

say() { echo "setup: $*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }
suits() { "$1" -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null; }

# Fails, saying what is missing, where there is no apt or no way to be root.
apt_install() {
    if ! has apt-get; then
        say "missing: $*. Only Debian and Ubuntu are set up for you; use your package manager."
        return 1
    fi
    as_root=
    if [ "$(id -u)" != 0 ]; then
        as_root=sudo
        if ! has sudo; then
            say "missing: $*. Ask an administrator for: apt-get install $*"
            return 1
        fi
    fi
    say "installing with apt: $*"
    $as_root apt-get update -qq >&2 || true # One broken source must not hide the others.
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

make_venv() { # interpreter, folder
    if ! "$1" -c 'import ensurepip' 2>/dev/null; then
        apt_install "$("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    fi
    "$1" -m venv --clear "$2"
}

from_conda_forge() { # folder, package
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            say "installing $2 into .tools with $conda"
            "$conda" create -qy -p "$PWD/.tools/$1" --override-channels -c conda-forge "$2" >/dev/null
            return
        fi
    done
    return 1
}

# Sets `python`. dm_control's labmaze has wheels for 3.11 and 3.12 only.
find_python() {
    if [ -n "${PYTHON:-}" ]; then
        python=$PYTHON
        suits "$python" || { say "PYTHON=$python is not Python 3.11 or 3.12"; exit 1; }
        return
    fi
    for python in python3 python3.12 python3.11 .tools/python/bin/python; do
        if suits "$python"; then return; fi
    done
    say "no Python 3.11 or 3.12 here"
    if from_conda_forge python python=3.11; then return; fi
    say "installing Python 3.11 into .tools with uv"
    has python3 || apt_install python3
    make_venv python3 .tools/uv
    .tools/uv/bin/pip install --quiet uv
    UV_PYTHON_INSTALL_DIR="$PWD/.tools/pythons" .tools/uv/bin/uv venv --clear --python 3.11 .tools/python || {
        say "could not fetch Python. Install 3.11 or 3.12, then: PYTHON=/path/to/it make setup"
        exit 1
    }
}

install_programs() {
    packages=
    has redis-server || has valkey-server || packages="redis-server"
    if [ "$(uname)" = Linux ] && ! PATH="$PATH:/sbin" ldconfig -p | grep -q libOSMesa; then
        packages="$packages libosmesa6" # Draws the clips for people, without a GPU or a screen.
    fi
    if [ "$extra" = dev ]; then
        has chromium || has chromium-browser || has google-chrome || packages="$packages chromium"
        has git || packages="$packages git"
        if [ "$(uname)" = Linux ]; then
            has strace || packages="$packages strace"
            has ip || packages="$packages iproute2"
        fi
    fi
    if [ -n "$packages" ]; then
        # shellcheck disable=SC2086
        apt_install $packages || say "going on without; \`pbrl doctor\` says what that costs"
    fi
}

install_s3_server() {
    if [ "$extra" = dev ] && [ ! -x .tools/seaweedfs/bin/weed ] && ! has weed; then
        # The tests' S3 server. Before 4.18, writers that race can all create the same file.
        from_conda_forge seaweedfs 'seaweedfs>=4.18' ||
            say "no SeaweedFS, which takes micromamba, mamba or conda: the S3 and cluster tests will skip"
    fi
}

# Sets `build`, which is empty if the torch that is installed should stay, and `why`.
choose_torch() {
    case ${TORCH:-} in
    "") ;;
    auto) rm -f .venv/torch-wanted ;;
    cpu | cu[0-9][0-9][0-9] | rocm[0-9].[0-9]*) echo "$TORCH" >.venv/torch-wanted ;;
    *) say "TORCH=$TORCH is not auto, cpu, or a build such as cu126, cu130 or rocm7.2"; exit 2 ;;
    esac
    installed=$(.venv/bin/python -I -c '
from importlib.metadata import version
print(version("torch").partition("+")[2] or "pypi")' 2>/dev/null) || installed=
    [ "$installed" != pypi ] || installed=$pypi_build
    if [ -s .venv/torch-wanted ]; then
        build=$(cat .venv/torch-wanted) why="TORCH asks for it"
    else
        choice=$(.venv/bin/python -I pbrl/compute/hardware.py)
        build=$(echo "$choice" | sed -n 1p) why=$(echo "$choice" | sed -n 2p)
        # Any build works on a CPU, and a cluster's login node shares .venv with those that have GPUs.
        if [ "$build" = cpu ] && [ -n "$installed" ] && [ -z "${TORCH:-}" ]; then build=; fi
    fi
    [ "$build" != "$installed" ] || build=
}

pip_install() { # In the background, since a shell that waits for it there can be interrupted.
    .venv/bin/python -m pip install --quiet --no-compile --constraint deploy/constraints.txt "$@" &
    pip=$!
}

await_pip() {
    code=0
    wait "$pip" || code=$?
    pip=
    return $code
}

install_torch() {
    say "installing torch's $build build, since $why. To choose: TORCH=cpu, cu126 or cu130"
    pinned=$(sed -n 's/^torch==//p' deploy/constraints.txt)
    if [ "$build" = "$pypi_build" ]; then
        pip_install "torch===$pinned"
        await_pip
        return
    fi
    # The indexes that pip is set up with come first: they may be a mirror, and the only way out.
    index=https://download.pytorch.org/whl/$build
    pip_install "torch==$pinned+$build" 2>/dev/null && await_pip && return
    pip_install --extra-index-url "$index" "torch==$pinned+$build" && await_pip && return
    if [ "$build" != cpu ] || [ -s .venv/torch-wanted ]; then
        say "could not get torch $pinned from $index"
        exit 1
    fi
    say "could not get it from $index. PyPI's build will do, but is gigabytes larger"
}

# The folder is in the stamp, since a virtual environment cannot be moved.
stamp="$PWD $(cat pyproject.toml deploy/constraints.txt deploy/setup.sh | cksum)"
if ! suits .venv/bin/python || ! grep -qF "$PWD/.venv" .venv/bin/pip 2>/dev/null; then
    find_python
    say "making .venv with $("$python" --version)"
    make_venv "$python" .venv
fi

# pip keeps one core busy for minutes, so the other installers work meanwhile. They stay in the
# foreground, where sudo can ask for a password. A background job ignores Ctrl-C, hence the traps.
pip=
trap '[ -z "$pip" ] || kill "$pip" 2>/dev/null' EXIT
trap 'exit 130' HUP INT TERM
pypi_build=cu130 # What PyPI has of the pinned release. The others are in PyTorch's own index.
[ "$(uname)" = Linux ] || pypi_build=cpu
choose_torch
[ -z "$build" ] || install_torch
if [ -n "$build" ] || [ "$(cat ".venv/installed-$extra" 2>/dev/null)" != "$stamp" ]; then
    say "installing pbrl${extra:+[$extra]} into .venv, as pinned in deploy/constraints.txt (minutes)"
    pip_install --editable ".${extra:+[$extra]}"
fi
install_programs
install_s3_server
if [ -n "$pip" ]; then
    await_pip || exit 1
    if [ "$extra" = dev ]; then # Meta-World pins an older MuJoCo, and works on ours.
        .venv/bin/python -m pip install --quiet --no-compile --no-deps metaworld==3.1.2 imageio
    fi
    # On all cores, which pip cannot. Some packages carry files for other Pythons, and those fail.
    # Their own test suites are never imported.
    .venv/bin/python -m compileall -qq -j0 -x 'site-packages/.*/tests/' .venv/lib 2>/dev/null || true
    echo "$stamp" | tee .venv/installed- >".venv/installed-$extra"
fi
# Each process of a run would compile our code again where PYTHONDONTWRITEBYTECODE is set.
.venv/bin/python -m compileall -qq cli.py pbrl_api.py pbrl orchestrator workers 2>/dev/null || true
say "ready. To have \`pbrl\` on your PATH: . .venv/bin/activate"

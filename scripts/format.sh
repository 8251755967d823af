#!/usr/bin/env bash
set -euo pipefail

usage="Usage: scripts/format.sh [--check] [--all | FILE...]

Formats and lints Python, Bazel and shell files: by default those changed since the branch left
main, new files included.

  --all    every file
  --check  change nothing, and fail if anything would change"

root=$(cd "$(dirname "$0")/.." && pwd)
command -v ruff >/dev/null || exec python3 "$root/run.py" bash "$0" "$@"

all=false check=false named=()
for argument in "$@"; do
  case $argument in
    --all) all=true ;;
    --check) check=true ;;
    -h | --help) echo "$usage" && exit ;;
    *)
      [[ -f $argument ]] || { printf 'No such file or option: %s\n\n%s\n' "$argument" "$usage" >&2 && exit 2; }
      [[ $argument == /* ]] && named+=("$argument") || named+=("$PWD/$argument")
      ;;
  esac
done
cd "$root"
git rev-parse --git-dir >/dev/null

list_files() {
  if $all; then
    git ls-files -z --cached --others --exclude-standard
  elif ((${#named[@]})); then
    printf '%s\0' "${named[@]}"
  else
    base=$({ git merge-base HEAD origin/main || git merge-base HEAD main; } 2>/dev/null || echo HEAD)
    git diff -z --name-only "$base" --
    git ls-files -z --others --exclude-standard
  fi
}

python=() bazel=() shell=()
while IFS= read -r -d '' file; do
  [[ $file == /* ]] || file=./$file
  [[ -f $file ]] || continue
  case $file in
    *.py) python+=("$file") ;;
    *.bazel | *.bzl | */WORKSPACE) bazel+=("$file") ;;
    *.sh | */.ci/run) shell+=("$file") ;;
  esac
done < <(list_files)

# Every tool runs, even after one fails.
status=0
try() { "$@" || status=1; }
tool() { try python3 -m ci.toolchain "$@"; }

if ((${#python[@]})); then
  if $check; then
    try ruff format --check --force-exclude "${python[@]}"
  else
    try ruff check --fix-only --force-exclude "${python[@]}"
    try ruff format --force-exclude "${python[@]}"
  fi
  try ruff check --force-exclude "${python[@]}"
fi
if ((${#bazel[@]})); then
  $check || tool buildifier -lint=fix "${bazel[@]}"
  tool buildifier -mode=check -lint=warn "${bazel[@]}"
fi
if ((${#shell[@]})); then
  $check && mode=--diff || mode=--write
  tool shfmt --indent=2 --case-indent "$mode" "${shell[@]}"
  tool shellcheck "${shell[@]}"
fi
exit $status

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # A commit that the clone lacks, as after a forced push, selects every shard.
  BASE: ${{ github.event.pull_request.base.sha || github.event.before }}

jobs:
  checks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: python run.py nox -s types targets style docs
      - run: python run.py nox -s bazel -- build //...

  select:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.select.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - id: select
        run: |
          python3 ci/determine_tests_to_run.py --explain "$BASE"
          matrix=$(python3 ci/determine_tests_to_run.py --json "$BASE")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  shard:
    name: shard (${{ matrix.shard }})
    needs: select
    # An empty matrix is an error.
    if: fromJSON(needs.select.outputs.matrix).include[0]
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.select.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: python run.py nox -s affected -- --bazel --shard "$SHARD" "$BASE"
        env:
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() && matrix.shard == 'flaky' }}
        run: cat build/flaky/report.md >> "$GITHUB_STEP_SUMMARY"

  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - run: python run.py nox -s tests flaky

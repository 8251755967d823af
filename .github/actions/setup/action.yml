name: Set up
description: Installs Python, and micromamba, with which the nox sessions fetch Bazel and the linters.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: requirements.lock
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none

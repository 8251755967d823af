#!/usr/bin/env bash
# Formats all code.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 run.py ruff check --fix-only
python3 run.py ruff format

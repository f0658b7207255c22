#!/bin/sh
# Compiles the kernels into the virtual environment $1, and gives it the image's entry point.
set -eu
cd "$1"
NUMBA_CACHE_DIR="$1/kernels" bin/python -c 'from pipeline.planning.rounds import warm_up; warm_up()'
chmod -R a+rX kernels
install -m 755 "$(dirname "$0")/entrypoint.sh" bin/entrypoint

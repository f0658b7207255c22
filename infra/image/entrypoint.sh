#!/bin/sh
# Numba passes over a cache that it cannot write to, so the image's read-only one is copied.
set -eu
bin=$(dirname "$0")
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$bin/../kernels/." "$NUMBA_CACHE_DIR"
exec "$bin/stowage" "$@"

# The job's entry point with the component `check`.
set -eu
exec python -m study.check --output "/mnt/studies/$NAME-check.json" \
  --storage "${CHECKPOINTS:-/mnt/studies}"

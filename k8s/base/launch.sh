# The job's entry point, which runs on the head. Its variables are the ConfigMap `study`.
# The folder follows from the name alone, so a retried job resumes its study.
set -eu
exec python -m study.run --space /mnt/space/space.yaml --output "/mnt/studies/$NAME" \
  --set "name=$NAME" \
  --set "search.concurrent_trials=$WORKER_PODS" \
  --set "search.workers_per_trial=$WORKERS_PER_TRIAL" \
  --set "search.gpus_per_worker=$GPUS_PER_WORKER" \
  --set "search.storage=${CHECKPOINTS:-null}" \
  --set search.node_wait_seconds=600

# A scheduler, two workers and a client that share the folder $DATA. See docs/clusters.md.
name: gramfold

x-gramfold: &gramfold
  image: gramfold
  pull_policy: never
  user: "${RUN_AS:-1000:1000}"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["${DATA:?set DATA to the folder for the corpus and the store}:/data"]

services:
  # No port is published: whoever reaches a Dask scheduler can run code on its workers.
  scheduler:
    <<: *gramfold
    command: [dask, scheduler]

  worker:
    <<: *gramfold
    command: [dask, worker, "tcp://scheduler:8786", --nthreads=1, --memory-limit=2GB, --no-dashboard]
    depends_on: [scheduler]
    deploy:
      replicas: 2

  client:
    <<: *gramfold
    entrypoint: [gramfold]
    command: [--help]
    depends_on: [worker]
    profiles: [client]

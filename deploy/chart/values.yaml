# Built from deploy/Dockerfile.
image: atlas-router:0.1.0

# For a private registry, as in [{ name: my-registry }].
imagePullSecrets: []

# A Secret whose keys become environment variables: ATLAS_STATE (postgres://...), ATLAS_ADMIN_KEY, and the variables
# that the pool names in `api_key_env`.
secret: atlas-router

# The pool file. Required: --set-file pool=pool.toml
pool: ""

# More flags for `serve`, such as --trust-network.
extraArgs: []

# How long requests and streams may go on once a pod is told to stop.
graceSeconds: 120

# The CPU limit sets how many sandboxes run at once: without one, the node's cores do. A pod that passes its memory limit is
# killed whole, so allow 3 GiB for each core and 2 more. With no tools, [checks] or local models, 1 GiB will do.
resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { cpu: 2, memory: 8Gi }

autoscaling:
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70

# For the Prometheus Operator, which ignores the pods' prometheus.io annotations.
podMonitor:
  enabled: false
  # The labels by which your Prometheus selects monitors, such as release: kube-prometheus-stack.
  labels: {}

# Runs `learn` on recent traffic, and publishes the result if it is better.
reprofile:
  # A run fails if there is nothing to learn from, as on a new server. First have a tenant --keep-queries.
  enabled: false
  schedule: "0 3 * * 0"
  days: 30
  # Required: the dollars that a run may spend on replies and their grades. With 0, it needs grades from Feedback or `claim`.
  maxCost: null
  # The pool's model that grades open-ended replies.
  judge: ""
  # A PersistentVolumeClaim for learn's own log. Without one, each run pays for all its queries again.
  logClaim: ""
  # A PersistentVolumeClaim that holds collected.jsonl, a graded log to learn from as well.
  claim: ""
  resources:
    requests: { cpu: "1", memory: 1Gi }

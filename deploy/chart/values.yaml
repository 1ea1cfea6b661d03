# Built from deploy/Dockerfile.
image: atlas-router:0.1.0

# A Secret whose keys become environment variables: ATLAS_STATE (postgres://...), ATLAS_ADMIN_KEY, and the variables
# that the pool names in `api_key_env`.
secret: atlas-router

# The pool file. Required: --set-file pool=pool.toml
pool: ""

# More flags for `serve`, such as --trust-network.
extraArgs: []

resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 1Gi }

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
  enabled: true
  schedule: "0 3 * * 0"
  days: 30
  # The dollars that a run may spend on replies and their grades. With 0, it learns only from Feedback and from `claim`.
  maxCost: 0
  # The pool's model that grades open-ended replies.
  judge: ""
  # A PersistentVolumeClaim for learn's own log. Without one, each run pays for all its queries again.
  logClaim: ""
  # A PersistentVolumeClaim that holds collected.jsonl, a graded log to learn from as well.
  claim: ""
  resources:
    requests: { cpu: "1", memory: 1Gi }

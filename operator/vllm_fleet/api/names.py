"""Names that users' selectors and scripts rely on."""

GROUP = "vllmfleet.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

DEPLOYMENT_LABEL = f"{GROUP}/deployment"
REVISION_LABEL = f"{GROUP}/revision"
TRAFFIC_LABEL = f"{GROUP}/traffic"
SERVING = "serving"
STANDBY = "standby"
WARM = "warm"
RESTARTED_AT_ANNOTATION = f"{GROUP}/restartedAt"
# The driver on a pod's node when the operator first saw the pod there.
DRIVER_ANNOTATION = f"{GROUP}/driver"
# When the operator last gave a pod the label `serving`. A pod that was created with it has none.
LABELLED_AT_ANNOTATION = f"{GROUP}/labelledAt"
# On a pod that goes once its replacement is ready: what showed that its node is being drained.
MOVING_ANNOTATION = f"{GROUP}/moving"
# On a pod that is known to have been on its node before any cordon, which then is news and may move it.
MOVE_ON_CORDON_ANNOTATION = f"{GROUP}/move-on-cordon"
# With "true", Cluster Autoscaler starts to drain a node although a budget allows no eviction yet.
SAFE_TO_EVICT_ANNOTATION = "cluster-autoscaler.kubernetes.io/safe-to-evict"

# On a pod whose middleware keeps a request log: the log's format.
REQUEST_LOG_ANNOTATION = f"{GROUP}/request-log"
# Which requests a pod copies, and to which pods.
COPY_ANNOTATION = f"{GROUP}/copy"
# The SHA-256 of the token with which the operator may use the API key that a pod started with.
ACCESS_ANNOTATION = f"{GROUP}/access"

FIELD_MANAGER = "vllm-fleet"
MIGRATION_MANAGER = "vllm-fleet-migration"

CONTAINER = "vllm"
PORT_NAME = "http"
PORT = 8000

POLICY_NAME = "default"

# What the operator says to a pod's middleware.
REQUEST_LOG_PATH = "/vllm-fleet/requests"
POD_HEADER = "x-vllm-fleet-pod"
ACCESS_HEADER = "x-vllm-fleet-access"

# Kubernetes gives every namespace this label.
NAMESPACE_NAME = "kubernetes.io/metadata.name"
# On a node: the migration that cordoned it.
CORDON_ANNOTATION = f"{GROUP}/cordoned-by"

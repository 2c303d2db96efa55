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

MIGRATION_MANAGER = "vllm-fleet-migration"

CONTAINER = "vllm"
PORT_NAME = "http"
PORT = 8000

POLICY_NAME = "default"

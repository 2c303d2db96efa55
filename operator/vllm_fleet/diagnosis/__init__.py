"""Why a pod failed: from its log, status and Events to a cause, a quoted line and a fix."""

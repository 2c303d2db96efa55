"""Starts vLLM for a revision on the Rust front end, which a ConfigMap may have switched off since."""

import os
import sys

if not os.environ.get("VLLM_USE_RUST_FRONTEND", "").strip().strip("0"):
    # With 0, the Python front end would close each connection without telling the client.
    os.environ.pop("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", None)
os.execvp(sys.argv[1], sys.argv[1:])

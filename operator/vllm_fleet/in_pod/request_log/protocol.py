"""What two pods say to each other about a copy. Both calls use one connection.

1. The sender offers the copy at OFFER_PATH, with a nonce. Each side signs that with the receiver's UID.
2. It sends COPY_PATH a line of JSON and the client's body, and keeps its request open for as long as it
   has patience. The answer is the receiver's record of the reply.
"""

import hmac

LOG_PATH, OFFER_PATH, COPY_PATH = "/vllm-fleet/requests", "/vllm-fleet/offer", "/vllm-fleet/copy"
POD_HEADER, ACCESS_HEADER = b"x-vllm-fleet-pod", b"x-vllm-fleet-access"
OFFER_HEADER, COPY_HEADER = b"x-vllm-fleet-offer", b"x-vllm-fleet-copy"
FAILURE, SAMPLE, SECOND_TRY = -1, -2, -3
"""In place of the sender's load, for a copy whose speed is of no interest."""
BUSY, HAS_SIDE_EFFECTS = 429, 422
LONGEST_COPY_SECONDS = 900


def signature(uid: bytes, role: bytes, nonce: bytes) -> str:
    """The 1 is the format. Pods of different formats do not know each other."""
    return hmac.new(uid, b"1 %b %b" % (role, nonce), "sha256").hexdigest()

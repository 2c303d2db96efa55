"""The floor: a bare HTTPS server that replays the gate's answer, with no kopf and no judging.

What this adds to a pod's creation is the API server's price for the patch and the warnings.

Usage: python -m e2e.benchmarks.gate.fixed_answer PORT CERTIFICATE KEY ANSWER
"""

import json
import ssl
import sys

from aiohttp import web


def main(port: str, certificate: str, key: str, answer: str) -> None:
    fixed = json.loads(answer)

    async def pods(request: web.Request) -> web.Response:
        review = await request.json()
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": True, **fixed}
        return web.json_response(review)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    app = web.Application()
    app.router.add_post("/pods", pods)
    web.run_app(app, port=int(port), ssl_context=tls, access_log=None)


if __name__ == "__main__":
    main(*sys.argv[1:])

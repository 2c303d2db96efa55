"""Who is at fault when a request to the new pod fails: the build, its node, or the way there."""

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.checks.verify.context import VerifyContext
from vllm_fleet.checks.verify.old_pod import is_healthy
from vllm_fleet.clients.vllm.client import MODELS, EngineClient
from vllm_fleet.clients.vllm.failures import Disconnected, EngineError, EngineUnreachable, Hung, Malformed

_MESH = "A service mesh must let the operator's plain HTTP reach port 8000."
_GPU_WORDS = ("CUDA", "NCCL", "CUBLAS", "EngineCore")


async def blame(name: str, failure: EngineError, cause: str, context: VerifyContext) -> Check:
    """Only a request that reached the new engine can count against the new build."""
    message = f"The new pod {failure.pod} {cause}."
    if excuse := await _excuse(failure, context):
        return Check(name=name, result=Result.ERROR, message=f"{message} {excuse}")
    if isinstance(failure, EngineUnreachable):
        return Check(name=name, result=Result.ERROR, message=message)
    check = Check(name=name, result=Result.FAIL, message=message)
    is_of_a_gpu = isinstance(failure, Hung | Malformed) or any(word in failure.detail for word in _GPU_WORDS)
    if is_of_a_gpu or isinstance(failure, Disconnected) or not await is_healthy(context.target):
        return context.blaming_node(check)
    return check


async def _excuse(failure: EngineError, context: VerifyContext) -> str | None:
    old = context.stable
    may_be_network = isinstance(failure, Disconnected | Hung)
    if isinstance(old, EngineClient):
        is_alike = may_be_network and not await is_healthy(old)
    else:
        is_alike = type(old.failure) is type(failure) and (
            may_be_network or _same_words(old.failure, failure)
        )
    if is_alike:
        hint = f" {_MESH}" if isinstance(failure, Disconnected) else ""
        return f"The old pod fails alike, so this says nothing about the build.{hint}"
    if may_be_network and MODELS in failure.what:
        return f"That takes no work of the model, so the network is the likely cause. {_MESH}"
    if isinstance(failure, Hung) and await _is_gone(context.target):
        return "It no longer answers at all, as when its node is lost."
    return None


def _same_words(first: EngineError | None, second: EngineError) -> bool:
    return first is not None and first.what == second.what


async def _is_gone(engine: EngineClient) -> bool:
    """A lost node leaves a request as silent as a hung engine does."""
    try:
        await engine.health()
    except EngineError as error:
        return isinstance(error, EngineUnreachable | Hung)
    return False

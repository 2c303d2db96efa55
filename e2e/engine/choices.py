"""The shapes of a choice in the replies of /v1/completions and /v1/chat/completions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from e2e.engine.asgi import Json
from e2e.engine.generation import Output
from e2e.engine.model import Prediction
from e2e.engine.tokenizer import decode, spell

# A token, and what the model expected in its place. Nothing predicts the first token of a prompt.
Scored = tuple[int, Prediction | None]


@dataclass(frozen=True)
class Choices:
    """Renders choices with the details that one request asked for."""

    logprobs: int | None
    with_token_ids: bool
    tokens_as_ids: bool
    tool: str | None = None
    """The function that the answer calls."""

    def text(self, index: int, outputs: Sequence[Output], echoed: Sequence[Scored] = ()) -> Json:
        scored = [*echoed, *((output.token, output.prediction) for output in outputs)]
        return {
            "index": index,
            "text": decode(token for token, _ in scored),
            "logprobs": None if self.logprobs is None else self._text_logprobs(scored, self.logprobs),
            **self._ending(outputs),
        }

    def chat(self, index: int, outputs: Sequence[Output], *, streamed: bool) -> Json:
        text = decode(output.token for output in outputs)
        call = {"index": 0, "type": "function", "function": {"name": self.tool, "arguments": text}}
        content: Json = {"content": None, "tool_calls": [call]} if self.tool and text else {"content": text}
        return {
            "index": index,
            **({"delta": content} if streamed else {"message": {"role": "assistant", **content}}),
            "logprobs": None if self.logprobs is None else self._chat_logprobs(outputs, self.logprobs),
            **self._ending(outputs),
        }

    def _ending(self, outputs: Sequence[Output]) -> Json:
        reason = outputs[-1].finish_reason
        return {
            "finish_reason": "tool_calls" if self.tool and reason == "stop" else reason,
            "stop_reason": None,
            "token_ids": [output.token for output in outputs] if self.with_token_ids else None,
        }

    def _text_logprobs(self, scored: Sequence[Scored], count: int) -> Json:
        return {
            "text_offset": [0, *accumulate(len(spell(token)) for token, _ in scored[:-1])],
            "token_logprobs": [prediction and prediction.logprob(token) for token, prediction in scored],
            "tokens": [self._name(token) for token, _ in scored],
            "top_logprobs": [
                prediction and {self._name(t): prediction.logprob(t) for t in (token, *prediction.top(count))}
                for token, prediction in scored
            ],
        }

    def _chat_logprobs(self, outputs: Sequence[Output], count: int) -> Json:
        def entry(token: int, prediction: Prediction) -> Json:
            encoded = list(spell(token).encode())
            return {"token": self._name(token), "logprob": prediction.logprob(token), "bytes": encoded}

        return {
            "content": [
                entry(output.token, output.prediction)
                | {"top_logprobs": [entry(top, output.prediction) for top in output.prediction.top(count)]}
                for output in outputs
            ]
        }

    def _name(self, token: int) -> str:
        return f"token_id:{token}" if self.tokens_as_ids else spell(token)


def prompt_logprobs(scored: Sequence[Scored], count: int) -> list[Json | None]:
    def entry(token: int, prediction: Prediction) -> Json:
        return {
            "logprob": prediction.logprob(token),
            "rank": prediction.rank(token),
            "decoded_token": spell(token),
        }

    return [
        {str(t): entry(t, prediction) for t in (token, *prediction.top(count))} if prediction else None
        for token, prediction in scored
    ]

"""A model's shape and size, from its config.json and its list of files."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm_fleet.api.base import section

# By preference. A repository may hold the same weights in several of these, and vLLM loads one.
_WEIGHT_FILES = tuple(
    re.compile(rf"{stem}(?:[-_.]\d+(?:-of-(?P<shards>\d+))?)?\.{suffix}")
    for stem, suffix in (
        (r"model(?:\.safetensors)?", "safetensors"),
        ("consolidated", "safetensors"),
        ("pytorch_model", "bin"),
    )
)
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")


@dataclass(frozen=True)
class ModelFacts:
    commit: str | None = None
    model_type: str | None = None
    heads: int | None = None
    kv_heads: int | None = None
    """None with latent attention (MLA), whose one KV head every rank copies."""
    quantization: str | None = None
    has_experts: bool = False
    is_multimodal: bool = False
    weight_bytes: int | None = None
    """Of one copy on the hub."""
    half_precision_bytes: int | None = None
    """The same once float32 tensors are halved, as vLLM does unless told otherwise."""


def model_facts(
    commit: str | None, config: Mapping[str, Any], sizes: Mapping[str, int], float32_parameters: int | None
) -> ModelFacts:
    """Whatever is missing or malformed is unknown."""
    text = section(config, "text_config") or section(config, "llm_config") or config
    quantization = section(config, "quantization_config") or section(text, "quantization_config")
    weights = _weight_bytes(sizes)
    dtypes = [part.get(key) for part in (text, config) for key in ("dtype", "torch_dtype")]
    if float32_parameters is None:
        is_narrow = quantization or next(filter(None, dtypes), None) in ("bfloat16", "float16")
        float32_parameters = 0 if is_narrow else weights // 4
    return ModelFacts(
        commit=commit,
        model_type=_word(text.get("model_type")),
        heads=_count(text, "num_attention_heads", "n_head", "n_heads"),
        kv_heads=None if text.get("kv_lora_rank") else _count(text, "num_key_value_heads"),
        quantization=_word(quantization.get("quant_method")),
        has_experts=_count(text, *_EXPERT_KEYS) is not None,
        is_multimodal=text is not config or "vision_config" in config,
        weight_bytes=weights or None,
        half_precision_bytes=max(weights - 2 * float32_parameters, weights // 2) or None,
    )


def _weight_bytes(sizes: Mapping[str, int]) -> int:
    for pattern in _WEIGHT_FILES:
        # Shards of an earlier upload may linger. Their total count tells the sets apart.
        sets: Counter[str | None] = Counter()
        for name, size in sizes.items():
            if match := pattern.fullmatch(name):
                sets[match["shards"]] += size
        if sets:
            return min(sets.values())
    return 0


def _count(config: Mapping[str, Any], *keys: str) -> int | None:
    return next((n for key in keys if type(n := config.get(key)) is int and 0 < n < 2**16), None)


def _word(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and re.fullmatch(r"[\w.-]{1,64}", value) else None

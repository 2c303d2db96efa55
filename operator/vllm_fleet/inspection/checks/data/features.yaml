# What vLLM's arguments call for, beyond its own dependencies. Read in the wheels of 0.14.1, 0.20.0 and 0.33.0.
#
# flags, values  The row applies if one of these flags has one of these values.
# variable       It does the same as the flags, up to the release `variableLast`.
# builtIn        The last release known to need no package, and the first known to need it. Others get a warning.
# packages       Any one will do.
# native         Its libraries must load too. Not so for a package with a fallback, or with optional plugins.
# install        The package that the fix names; or else `fix`.

# distributed/kv_transfer/kv_connector/factory.py names the connectors, and distributed/nixl_utils.py imports nixl.
- what: NIXL
  flags: [--kv-transfer-config]
  values: [NixlConnector, NixlPullConnector, NixlPushConnector]
  packages: [nixl, nixl-cu12, nixl-cu13, nixl-rocm, rixl]
  install: nixl

# Both connectors, in distributed/kv_transfer/kv_connector/v1, import lmcache.
- what: LMCache
  flags: [--kv-transfer-config]
  values: [LMCacheConnectorV1, LMCacheMPConnector]
  packages: [lmcache]
  install: lmcache

# config/parallel.py names the back ends, and utils/import_utils.py looks for deep_ep. envs.py has the variable.
- what: DeepEP
  flags: [--all2all-backend]
  values: [deepep_high_throughput, deepep_low_latency, deepep_v2]
  variable: VLLM_ALL2ALL_BACKEND
  variableLast: "0.14.1"
  packages: [deep-ep]
  native: true
  fix: Build DeepEP with tools/ep_kernels/install_python_libraries.sh from vLLM's source, or use another back end.

# model_executor/layers/quantization/__init__.py lists the methods. The releases are those of compat/data/removed_flags.yaml,
# and the plugins' names are from vLLM's docs/features/quantization and its extra "extra-quant".
- what: the package bitsandbytes
  flags: &quantization [--quantization, --load-format]
  values: [bitsandbytes]
  packages: [bitsandbytes]
  native: true
  install: bitsandbytes

- what: vLLM's bitsandbytes plugin
  code: PluginRequired
  flags: *quantization
  values: [bitsandbytes]
  builtIn: {last: "0.24.0", gone: "0.28.0"}
  packages: [vllm-bnb-plugin]
  install: vllm-bnb-plugin

- what: vLLM's GGUF plugin
  code: PluginRequired
  flags: *quantization
  values: [gguf]
  builtIn: {last: "0.20.0", gone: "0.24.0"}
  packages: [vllm-gguf-plugin]
  install: vllm-gguf-plugin

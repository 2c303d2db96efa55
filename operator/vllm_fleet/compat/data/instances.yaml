# The GPU in each cloud instance type, for nodes with no better label. The first glob that matches wins, in any case.
# Each value is a product as gpu_models.yaml reads it.
instances:
  # AWS. Source: Karpenter's list of instance types. The f families have a fraction of a card.
  p3.*: V100 16GB
  p3dn.*: V100 32GB
  p4d.*: A100 40GB
  p4de.*: A100 80GB
  p5.*: H100 80GB
  p5e.*: H200
  p5en.*: H200
  p6-b200.*: B200
  p6-b300.*: B300
  p6e-gb200.*: GB200
  g4dn.*: T4
  g5.*: A10G
  g5g.*: T4G
  g6.*: L4
  g6f.*: L4
  gr6.*: L4
  gr6f.*: L4
  g6e.*: L40S
  g7.*: RTX PRO 4500 Server
  g7e.*: RTX PRO 6000 Server
  # Google Cloud. Source: Compute Engine's accelerator-optimized machine types. N1 machines do not name their card.
  a2-highgpu-*: A100 40GB
  a2-megagpu-*: A100 40GB
  a2-ultragpu-*: A100 80GB
  a3-highgpu-*: H100 80GB
  a3-megagpu-*: H100 80GB
  a3-edgegpu-*: H100 80GB
  a3-ultragpu-*: H200
  a4-highgpu-*: B200
  a4x-highgpu-*: GB200
  a4x-maxgpu-*: GB300
  g2-standard-*: L4
  g4-standard-*: RTX PRO 6000 Server
  # Azure. Source: the pages of the GPU-accelerated VM sizes. Most sizes name their card.
  standard_nc*_t4_v3: T4
  standard_n*_a10_v?: A10
  standard_n*_a100_v4: A100 80GB
  standard_nd96asr_v4: A100 40GB
  standard_nc*_h100_v5: H100 94GB
  standard_nd*_h100_v5: H100 80GB
  standard_nd*_h200_v5: H200
  standard_nd*_gb200_v6: GB200
  standard_nd*_gb300_v6: GB300
  standard_nc*_rtxpro6000bse_v6: RTX PRO 6000 Server
  standard_nc*s_v3: V100 16GB
  standard_nd40rs_v2: V100 32GB
  # Scaleway. Source: the names of its GPU Instances, which are CARD-COUNT-MEMORY.
  l4-*-24g: L4
  l40s-*-48g: L40S
  h100-*-80g: H100 80GB
  b300-*-288g: B300

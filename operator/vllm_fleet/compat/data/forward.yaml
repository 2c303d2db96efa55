# Forward compatibility: an image's cuda-compat libraries stand in for the user-space half of an older driver.
# They load on the datacenter and workstation cards of gpu_models.yaml, and give error 804 on the rest.
#
# By the image's CUDA, the driver branches that its libraries load on. Used only for an image whose own
# NVIDIA_REQUIRE_CUDA lists none.
#   12.1, 12.4, 12.8, 13.0: NVIDIA_REQUIRE_CUDA of the nvidia/cuda base images, from copies of their configs.
#   12.9, 13.1, 13.2: the ELF note .note.cuda.fwd_compatibility of libcuda.so, less the library's own branch.
#   The rest: a copy of NVIDIA's CUDA Compatibility guide, which leaves out branches past their end of life.
branches:
  "12.1": [470, 525]
  "12.3": [535]
  "12.4": [470, 525, 535]
  "12.5": [535]
  "12.6": [535]
  "12.8": [470, 535, 550, 560, 565]
  "12.9": [535, 550, 560, 565, 570]
  "13.0": [535, 550, 565, 570, 575]
  "13.1": [535, 550, 570, 575, 580]
  "13.2": [535, 570, 580, 590]
  "13.3": [535, 570, 580, 590, 595]
  "13.4": [535, 570, 580, 590, 595, 610]

# By the image's CUDA, the driver that its last update was paired with, from copies of the CUDA release notes.
# The libraries are a build of that branch. An image may hold a later one, so a newer host is only Unknown.
builds:
  "12.4": "550.54.15"
  "12.6": "560.35.05"
  "12.8": "570.124.06"
  "12.9": "575.57.08"
  "13.0": "580.95.05"
  "13.1": "590.48.01"
  "13.2": "595.58.03"
  "13.3": "610.43.02"

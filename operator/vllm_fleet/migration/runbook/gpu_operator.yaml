# The first release of NVIDIA's GPU Operator that supports each datacenter driver branch.
# Sources: gpu-operator/release-notes.rst and life-cycle-policy.rst in github.com/NVIDIA/cloud-native-docs, to 26.7.0.
# A branch that is not listed is judged as the next one that is. Beyond the last, nothing is known.
first_release:
  525: "22.9.1"
  535: "23.6.0"
  550: "23.9.2"
  570: "24.9.2"
  580: "25.3.1"  # Added to its notes later. The default driver is of this branch from 25.3.3.
  590: "25.10.1"
  595: "26.3.0"
  610: "26.3.3"

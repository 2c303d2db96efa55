# NVIDIA's cards, for nodes that give a name and no more.
# Sources: NVIDIA's CUDA GPUs page (capabilities) and data sheets (memory). The capabilities of 8.0 and below,
# and of regional variants, are second-hand. What a node reports about itself always wins.
#
# A product is a card if it has every word of the card's name, or of one of its aliases. The most words win.
# `gb` is the nominal memory. Of several sizes, the product's name must state one, as in "A100-SXM4-80GB".
# `cpu` is what a declared pool of the card is taken to have until its first node joins. Default: amd64.
datacenter:
  K80: {capability: "3.7", gb: [12]}
  M60: {capability: "5.2", gb: [8]}
  P100: {capability: "6.0", gb: [12, 16]}
  P4: {capability: "6.1", gb: [8]}
  P40: {capability: "6.1", gb: [24]}
  V100: {capability: "7.0", gb: [16, 32], aliases: [V100S, V100D, V100X, V100DX]}
  T4: {capability: "7.5", gb: [16]}
  T4G: {capability: "7.5", gb: [16], cpu: arm64}
  A100: {capability: "8.0", gb: [40, 80], aliases: [A100D, A100X, A100DX]}
  A800: {capability: "8.0", gb: [40, 80]}
  A30: {capability: "8.0", gb: [24]}
  A2: {capability: "8.6", gb: [16]}
  A10: {capability: "8.6", gb: [24]}
  A10G: {capability: "8.6", gb: [24]}
  A16: {capability: "8.6", gb: [16]}
  A40: {capability: "8.6", gb: [48]}
  L2: {capability: "8.9", gb: [24]}
  L4: {capability: "8.9", gb: [24]}
  L20: {capability: "8.9", gb: [48]}
  L40: {capability: "8.9", gb: [48]}
  L40S: {capability: "8.9", gb: [48]}
  H100: {capability: "9.0", gb: [80, 94], aliases: [H100L, H100XM]}
  H800: {capability: "9.0", gb: [80, 94]}
  H20: {capability: "9.0", gb: [96, 141]}
  H200: {capability: "9.0", gb: [141], aliases: [H200X]}
  GH200: {capability: "9.0", gb: [96, 144], cpu: arm64}
  B200: {capability: "10.0", gb: [192]}
  GB200: {capability: "10.0", gb: [192], cpu: arm64}
  B300: {capability: "10.3", gb: [288]}
  GB300: {capability: "10.3", gb: [288], cpu: arm64}
  RTX PRO 4500 Server: {capability: "12.0", gb: [32]}
  RTX PRO 6000 Server: {capability: "12.0", gb: [96]}
workstation:
  Quadro P4000: {capability: "6.1", gb: [8]}
  Quadro GV100: {capability: "7.0", gb: [32]}
  T400: {capability: "7.5"}
  T600: {capability: "7.5"}
  T1000: {capability: "7.5"}
  Quadro RTX 4000: {capability: "7.5", gb: [8]}
  Quadro RTX 5000: {capability: "7.5", gb: [16]}
  Quadro RTX 6000: {capability: "7.5", gb: [24]}
  Quadro RTX 8000: {capability: "7.5", gb: [48]}
  RTX A400: {capability: "8.6", gb: [4]}
  RTX A1000: {capability: "8.6", gb: [8], aliases: [A1000]}
  RTX A2000: {capability: "8.6", gb: [6, 12], aliases: [A2000]}
  RTX A4000: {capability: "8.6", gb: [16], aliases: [A4000]}
  RTX A4500: {capability: "8.6", gb: [20], aliases: [A4500]}
  RTX A5000: {capability: "8.6", gb: [24], aliases: [A5000]}
  RTX A5500: {capability: "8.6", gb: [24], aliases: [A5500]}
  RTX A6000: {capability: "8.6", gb: [48], aliases: [A6000]}
  RTX 2000 Ada: {capability: "8.9", gb: [16]}
  RTX 4000 Ada: {capability: "8.9", gb: [20]}
  RTX 4500 Ada: {capability: "8.9", gb: [24]}
  RTX 5000 Ada: {capability: "8.9", gb: [32]}
  RTX 5880 Ada: {capability: "8.9", gb: [48]}
  RTX 6000 Ada: {capability: "8.9", gb: [48]}
  RTX PRO 2000: {capability: "12.0", gb: [16]}
  RTX PRO 4000: {capability: "12.0", gb: [24]}
  RTX PRO 4500: {capability: "12.0", gb: [32]}
  RTX PRO 5000: {capability: "12.0", gb: [48, 72]}
  RTX PRO 6000: {capability: "12.0", gb: [96]}
  GB10: {capability: "12.1", cpu: arm64}
  Orin: {capability: "8.7", cpu: arm64}
  Thor: {capability: "11.0", cpu: arm64}
# Sizes are left out where the Ti and SUPER models of one number differ.
consumer:
  GTX 1060: {capability: "6.1"}
  GTX 1070: {capability: "6.1"}
  GTX 1080: {capability: "6.1"}
  TITAN Xp: {capability: "6.1", gb: [12]}
  TITAN V: {capability: "7.0", gb: [12]}
  TITAN RTX: {capability: "7.5", gb: [24]}
  GTX 1650: {capability: "7.5"}
  GTX 1660: {capability: "7.5"}
  RTX 2060: {capability: "7.5"}
  RTX 2070: {capability: "7.5"}
  RTX 2080: {capability: "7.5"}
  RTX 3050: {capability: "8.6"}
  RTX 3060: {capability: "8.6"}
  RTX 3070: {capability: "8.6"}
  RTX 3080: {capability: "8.6"}
  RTX 3090: {capability: "8.6", gb: [24]}
  RTX 4050: {capability: "8.9"}
  RTX 4060: {capability: "8.9"}
  RTX 4070: {capability: "8.9"}
  RTX 4080: {capability: "8.9", gb: [16]}
  RTX 4090: {capability: "8.9", gb: [24], aliases: [RTX 4090D]}
  RTX 5050: {capability: "12.0"}
  RTX 5060: {capability: "12.0"}
  RTX 5070: {capability: "12.0"}
  RTX 5080: {capability: "12.0", gb: [16]}
  RTX 5090: {capability: "12.0", gb: [32], aliases: [RTX 5090D]}

"""EthosnRef: the arithmetic of Arm's Ethos-N NPU, in numpy."""

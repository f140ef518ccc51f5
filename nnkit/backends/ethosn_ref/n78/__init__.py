"""The Ethos-N78's limits and cycle formulas, as Arm's driver stack 25.03 states them."""

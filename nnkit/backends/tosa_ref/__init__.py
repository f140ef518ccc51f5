"""TosaRef: subgraphs lowered to TOSA 1.0, and run on Arm's reference model."""

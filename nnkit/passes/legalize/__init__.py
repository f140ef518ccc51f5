"""Rewriting what a target lacks into what it has. The rewrites are written here, once; a target only chooses."""

from nnkit.passes.legalize.terms import Rewrite, Term, legalize

__all__ = ["Rewrite", "Term", "legalize"]

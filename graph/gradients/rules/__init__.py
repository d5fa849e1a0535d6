"""The gradient rules, with a module for each family of core ops."""

from tfthaw.graph.gradients.rules import algebra, elementwise, indexed, layout, lists, networks, reductions, special

__all__ = ["algebra", "elementwise", "indexed", "layout", "lists", "networks", "reductions", "special"]

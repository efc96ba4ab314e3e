"""From a syntax tree to a graph."""

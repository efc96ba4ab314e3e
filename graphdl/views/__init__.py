"""Diagrams, tables and reports of a model. Each module is imported on demand, as their libraries load slowly."""

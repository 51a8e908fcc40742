"""Counterfactual tests: one agent departs from what it would do, and another should respond."""

"""Scoring saved models on labelled data, and comparing them."""

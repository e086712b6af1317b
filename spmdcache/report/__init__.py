"""Explaining differences: between two results, between ranks, between runs."""

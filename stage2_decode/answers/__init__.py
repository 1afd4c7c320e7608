"""Scoring answer files that other code wrote."""

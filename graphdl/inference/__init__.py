"""Prediction and evaluation on whole data sets."""

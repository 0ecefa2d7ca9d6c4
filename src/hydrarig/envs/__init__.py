"""Simulator suites, the camera and scripted experts."""

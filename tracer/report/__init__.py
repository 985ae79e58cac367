"""Turns events into terminal text, JSON and HTML."""

from tracer.report.report import Report

__all__ = ["Report"]

"""Runs the tracer over other projects' code in bulk, and ranks the reasons for its breaks."""

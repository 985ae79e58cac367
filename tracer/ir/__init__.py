"""What a trace is, as plain records: graph, operator facts, aliasing, guards, side effects and continuation."""

"""What a trace is, as plain records: graph, operator facts, aliasing, guards, side effects and continuation.

The records that go into a compilation and come out of it are here too: `segment.py` and `value_profile.py`.
"""

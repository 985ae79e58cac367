"""Keeps compiled segments on disk for other processes: keys, storage and loading."""

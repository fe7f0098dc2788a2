"""Lazy arrays: recording, views, evaluation and tracing."""

"""Cameras, videos and network streams, as frames with tracks and events."""

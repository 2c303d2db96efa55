"""Tells a node's fault from a build's, and keeps pods off such nodes."""

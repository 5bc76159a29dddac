"""Hosts that are reached through a cloud: where they are, and how to sign in."""

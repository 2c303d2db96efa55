"""Runs a rollout's checks against pods. The rollout package judges what they find."""

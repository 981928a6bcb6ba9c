"""Joining models into one."""

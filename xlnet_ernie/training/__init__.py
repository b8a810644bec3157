"""Schedules, the multi-task model, optimizers, and runs that can be resumed."""

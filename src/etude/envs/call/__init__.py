"""Function calling: the model is offered a row's tools, and its calls are compared with the right ones."""

from etude.envs.call.environment import CallEnvironment

__all__ = ["CallEnvironment"]

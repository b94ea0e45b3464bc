"""Where a project keeps all that Etude writes for it."""

STATE = ".etude"

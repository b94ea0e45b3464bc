"""Tasks that a teacher writes from documents."""

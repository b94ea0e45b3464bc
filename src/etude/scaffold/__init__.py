"""Starting a project: `init`, and `Project.create`."""

"""Function calling: the model is offered a row's tools, and its calls are compared with the right ones."""

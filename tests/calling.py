"""Tools, calls and rows for function calling."""

import json


def tool(name, required=(), **properties):
    """A text stands for an argument's type."""
    typed = {key: {"type": one} if isinstance(one, str) else one for key, one in properties.items()}
    schema = {"type": "object", "properties": typed, "required": list(required)}
    return {"name": name, "description": f"The {name} tool.", "parameters": schema}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def tags(*calls):
    return "\n".join(f"<tool_call>{json.dumps(one)}</tool_call>" for one in calls)


DIM = tool("lamp.dim", ["room", "level"], room="string", level="integer", fade={"type": "float", "default": 0.5})
LOCK = tool("lock", ["door"], door="string")


def lamp_rows(split, numbers, declined=()):
    return [
        {
            "id": f"{split}-{number}",
            "prompt": f"{split} {number}?",
            "tools": [DIM, LOCK],
            "reference": [] if number in declined else [call("lamp.dim", room="hall", level=number)],
            "split": split,
        }
        for number in numbers
    ]

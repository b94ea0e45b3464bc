"""The records and the questions of the `agent` template. Each question takes two lookups."""

import json
import random

_SPLITS = {"train": 32, "dev": 24, "test": 32}
_CITIES = "Lyon Porto Graz Turin Ghent Malmo Leeds Bergen Krakow Bilbao Basel Cork Brno Tartu Split Aarhus Bremen"
_ITEMS = "lamp kettle chair rug clock mirror teapot blanket vase shelf"
_STATUSES = "paid packed shipped delivered"
_PLANS = "bronze silver gold platinum copper emerald"
_QUESTIONS = (
    ("city", "Look up order {}, and then its customer. What is the customer's city?"),
    ("plan", "Get order {}. Then get its customer, and tell me their plan."),
    ("city", "Order {} came back. In which city is its buyer?"),
    ("plan", "Which plan is the buyer of order {} on?"),
)
"""A small model sometimes passes those that spell out both steps, and can learn the others from that."""


def agent_files() -> dict[str, str]:
    chance, splits = random.Random(0), [split for split, size in _SPLITS.items() for _ in range(size)]
    numbers = (chance.sample(range(10**digits, 10 ** (digits + 1)), len(splits)) for digits in (3, 2))
    orders, customers, tasks = {}, {}, []
    for at, (split, order, number) in enumerate(zip(splits, *numbers, strict=True)):
        item, status, city, plan = (chance.choice(words.split()) for words in (_ITEMS, _STATUSES, _CITIES, _PLANS))
        customers[customer := f"C{number}"] = {"city": city, "plan": plan}
        orders[str(order)] = {"item": item, "status": status, "customer_id": customer}
        field, question = _QUESTIONS[at % len(_QUESTIONS)]
        asked = {"prompt": question.format(order), "reference": customers[customer][field]}
        tasks.append({"id": f"order-{order}", **asked, "group": customer, "split": split})
    return {
        "shop.json": json.dumps({"orders": orders, "customers": customers}, indent=1) + "\n",
        "tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks),
    }

"""The records and the questions of the `agent` template. Each question takes two lookups."""

import json
import random

_SPLITS = {"train": 32, "dev": 24, "test": 32}
_CITIES = "Lyon Porto Graz Turin Ghent Malmo Leeds Bergen Krakow Bilbao Basel Cork Brno Tartu Split Aarhus Bremen"
_ITEMS = "lamp kettle chair rug clock mirror teapot blanket vase shelf"
_PLANS = "bronze silver gold platinum copper emerald"
_QUESTIONS = (
    ("city", "Which city is the buyer of order {} from?"),
    ("city", "Where does the customer of order {} live?"),
    ("plan", "Which plan is the buyer of order {} on?"),
    ("city", "Order {} came back. In which city is its buyer?"),
)


def agent_files() -> dict[str, str]:
    chance, splits = random.Random(0), [split for split, size in _SPLITS.items() for _ in range(size)]
    numbers = zip(
        chance.sample(range(1000, 10_000), len(splits)), chance.sample(range(100, 1000), len(splits)), strict=True
    )
    orders, customers, tasks = {}, {}, []
    for at, (split, (order, number)) in enumerate(zip(splits, numbers, strict=True)):
        (home, warehouse), (field, question) = chance.sample(_CITIES.split(), 2), _QUESTIONS[at % len(_QUESTIONS)]
        customers[customer := f"C{number}"] = {"city": home, "plan": chance.choice(_PLANS.split())}
        orders[str(order)] = {"item": chance.choice(_ITEMS.split()), "shipped_from": warehouse, "customer_id": customer}
        asked = {"prompt": question.format(order), "reference": customers[customer][field]}
        tasks.append({"id": f"order-{order}", **asked, "group": customer, "split": split})
    return {
        "shop.json": json.dumps({"orders": orders, "customers": customers}, indent=1) + "\n",
        "tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks),
    }

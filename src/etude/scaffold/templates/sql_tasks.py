"""Generates the tasks of the `sql` template. Its README says what they are."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from etude.core.tasks import SPLITS

# A table, its name column, its category column with three values, and two number columns.
_TABLES = """
books title genre:mystery,poetry,history pages price
cars model fuel:petrol,diesel,electric mileage price
employees name department:sales,legal,design salary age
movies title genre:comedy,drama,horror minutes budget
students name major:biology,law,music credits age
cities name region:north,south,west population area
products name category:toys,tools,food price stock
songs title style:jazz,rock,folk plays seconds
hotels name city:Lisbon,Oslo,Cairo rooms rate
players name position:keeper,winger,striker goals height
planets name kind:rocky,icy,gaseous radius moons
recipes dish course:starter,main,dessert calories minutes
flights code destination:Rome,Lima,Seoul seats fare
trees label species:oak,pine,birch height age
laptops model maker:Arden,Brio,Corvo memory weight
patients name ward:east,west,central age pulse
rivers name continent:Asia,Africa,Europe length depth
games title platform:console,mobile,desktop sales score
courses title level:basic,middle,advanced hours fee
shops name district:harbour,market,station revenue staff
dogs name breed:beagle,poodle,boxer weight age
paintings title medium:oil,ink,pastel width value
trains service line:red,green,blue speed coaches
farms name crop:wheat,rice,maize acres workers
phones model colour:black,silver,white battery cost
mountains name country:Nepal,Chile,Norway elevation climbs
invoices customer status:paid,open,late amount days
museums name theme:art,science,nature visitors exhibits
bikes model frame:steel,carbon,bamboo gears cost
wines label grape:merlot,syrah,malbec bottles price
ships name flag:Malta,Panama,Greece tonnage crew
teachers name subject:maths,french,physics pupils salary
houses address town:Ashby,Brill,Corfe price area
podcasts title topic:news,sport,comedy episodes listeners
bridges name material:stone,steel,wood span traffic
parcels recipient carrier:road,rail,air weight postage
teams name league:premier,second,youth points wins
cameras model sensor:small,medium,full pixels price
lakes name state:Ohio,Utah,Maine depth area
tickets subject priority:low,normal,urgent replies hours
cheeses name milk:cow,goat,sheep months price
runners name club:Harriers,Striders,Pacers distance age
servers hostname zone:alpha,beta,gamma cores uptime
concerts artist venue:arena,park,hall audience fee
birds name habitat:forest,coast,marsh wingspan weight
projects title stage:planned,active,closed budget weeks
restaurants name cuisine:thai,greek,indian seats reviews
chairs model fabric:leather,linen,velvet height cost
articles headline section:world,money,culture words views
islands name ocean:Pacific,Indian,Atlantic area residents
drivers name shift:morning,evening,night trips earnings
plants name light:sun,shade,mixed height leaves
libraries name county:Kent,Essex,Devon volumes members
watches model strap:metal,rubber,canvas diameter price
"""
_QUESTIONS = (
    ("How many {table} have the {category} '{value}'?", "SELECT COUNT(*) FROM {table} WHERE {category} = '{value}'"),
    ("What is the average {number} of all {table}?", "SELECT AVG({number}) FROM {table}"),
    ("List the {name} of the {table} with {number} above {bar}.", "SELECT {name} FROM {table} WHERE {number} > {bar}"),
    ("What is the highest {number} among the {table}?", "SELECT MAX({number}) FROM {table}"),
    ("How many {table} have {number} below {bar}?", "SELECT COUNT(*) FROM {table} WHERE {number} < {bar}"),
    ("What is the total {number} of all {table}?", "SELECT SUM({number}) FROM {table}"),
    (
        "List the {name} of the {table} whose {category} is '{value}'.",
        "SELECT {name} FROM {table} WHERE {category} = '{value}'",
    ),
    ("What is the lowest {number} among the {table}?", "SELECT MIN({number}) FROM {table}"),
)
_TASKS_PER_TABLE = 6
_ROWS_PER_VALUE = (3, 4, 6)


@dataclass(frozen=True, slots=True)
class _Table:
    table: str
    name: str
    category: str
    values: list[str]
    numbers: dict[str, list[int]]
    """Each number column's cells. They all differ, so that a wrong query seldom gives the right rows by luck."""

    def schema(self) -> str:
        columns = [f"{self.name} TEXT", f"{self.category} TEXT", *(f"{number} INTEGER" for number in self.numbers)]
        cells = enumerate(zip(self.values, *self.numbers.values(), strict=True), start=1)
        rows = ", ".join(repr((f"{self.name} {index}", *row)) for index, row in cells)
        return f"CREATE TABLE {self.table} ({', '.join(columns)}); INSERT INTO {self.table} VALUES {rows};"


def sql_tasks() -> str:
    """The task file, as JSON Lines."""
    return "".join(json.dumps(task) + "\n" for task in _tasks(random.Random(0)))


def _tasks(chance: random.Random) -> Iterator[dict[str, str]]:
    questions = {split: cycle(_QUESTIONS) for split in SPLITS}  # so that every split has the same mix
    for split, line in zip(cycle(SPLITS), _TABLES.strip().splitlines()):
        table = _table(line, chance)
        for index in range(_TASKS_PER_TABLE):
            question, query = next(questions[split])
            number = chance.choice(list(table.numbers))
            words = {"table": table.table, "name": table.name, "category": table.category, "number": number}
            words |= {
                "value": chance.choice(table.values),
                "bar": str(chance.choice(sorted(table.numbers[number])[2:-2])),
            }
            yield {
                "id": f"{table.table}-{index + 1}",
                "group": table.table,
                "split": split,
                "table": f"{table.table}({', '.join([table.name, table.category, *table.numbers])})",
                "question": question.format(**words),
                "reference": query.format(**words),
                "schema": table.schema(),
            }


def _table(line: str, chance: random.Random) -> _Table:
    table, name, categories, *numbers = line.split()
    category, _, labels = categories.partition(":")
    values = chance.sample(labels.split(","), counts=_ROWS_PER_VALUE, k=sum(_ROWS_PER_VALUE))
    return _Table(table, name, category, values, {one: chance.sample(range(15, 100), len(values)) for one in numbers})

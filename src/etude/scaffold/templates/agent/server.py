"""An MCP server with the shop's records."""

import json
from pathlib import Path

from mcp.server import MCPServer

RECORDS = json.loads(Path(__file__).with_name("shop.json").read_text(encoding="utf-8"))
server = MCPServer("shop", log_level="ERROR")


@server.tool(structured_output=False)
def get_order(order_id: str) -> str:
    """An order's item, status and customer_id."""
    return json.dumps(RECORDS["orders"].get(order_id, "There is no such order."))


@server.tool(structured_output=False)
def get_customer(customer_id: str) -> str:
    """A customer's city and plan. Takes the customer_id of an order."""
    return json.dumps(RECORDS["customers"].get(customer_id, "There is no such customer."))


if __name__ == "__main__":
    server.run()

"""A reduce-side inner join: each order with its customer's city."""

from mrpipe import cogroup, mapper


def customer_by_id(customer, city):
    yield customer, city


def order_by_customer(number, order):
    yield order["customer"], (number, order["item"])


def matches(_, sides):
    # For an outer join, loop over `sides["customers"] or [None]`.
    for city in sides["customers"]:
        for number, item in sides["orders"]:
            yield number, (item, city)


job = cogroup(customers=customer_by_id, orders=order_by_customer) | mapper(matches)

data = {
    "customers": {"c1": "Oslo", "c2": "Lima", "c3": "Pune"},
    "orders": {
        101: {"customer": "c2", "item": "lamp"},
        102: {"customer": "c1", "item": "desk"},
        103: {"customer": "c2", "item": "rug"},
        104: {"customer": "c9", "item": "vase"},
    },
}

if __name__ == "__main__":
    print(job(data))

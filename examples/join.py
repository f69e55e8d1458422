"""Each order with its customer's city. An order with no known customer is left out."""

from mrpipe import join, map_values

# This may also be a source, such as `read_csv(path)`, of any size. Then name its join key with
# `other_on=`.
customers = {"c1": "Oslo", "c2": "Lima", "c3": "Pune"}


def item_and_city(match):
    order, city = match
    return order["item"], city


job = join(customers, on="customer") | map_values(item_and_city)

data = {
    101: {"customer": "c2", "item": "lamp"},
    102: {"customer": "c1", "item": "desk"},
    103: {"customer": "c2", "item": "rug"},
    104: {"customer": "c9", "item": "vase"},
}

if __name__ == "__main__":
    print(job(data))

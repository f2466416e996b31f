import rewardkit as rk
from rewardkit import criterion

rk.csv_cell_equals("prices.csv", 0, "price", 2)


@criterion
def has_a_header(workspace):
    lines = (workspace / "prices.csv").read_text().splitlines()
    return lines[0] == "name,price"

"""An invented table with the relations and the mess of a real one."""

import numpy as np
import pandas as pd

PRICES = {"north": 1000, "south": 4000, "east": 2000, "Plzeň": 3000}


def sales(rows, seed=0):
    rng = np.random.default_rng(seed)
    shop, size = rng.choice(list(PRICES), rows, p=[0.4, 0.3, 0.2, 0.1]), rng.normal(size=rows)
    return pd.DataFrame(
        {
            "order": [f"{seed:02d}{row:05d}" for row in range(rows)],
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(400 * seed + np.arange(rows) // 10, "D")).astype(str),
            "shop": shop,
            "price": (pd.Series(shop).map(PRICES) + rng.normal(0, 100, rows)).round(2),
            "size": size.round(2),
            "weight": (2 * size + rng.normal(0, 0.1, rows)).round(2),
            "area": (size**2 + rng.normal(0, 0.1, rows)).round(2),
            "volts": (rng.choice([110, 230], rows) + rng.normal(0, 3, rows)).round(1),
            "items": rng.poisson(2, rows),
            "paid": rng.random(rows) < 0.7,
        }
    )


FEATURES = ["shop", "price", "size", "weight", "area", "volts", "items", "paid"]

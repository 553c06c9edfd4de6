"""A made-up table whose truth is known."""

import numpy as np
import pandas as pd

TARGET = "rent"
TRUTH = (
    "These flats are made up. Rent is area times the district's rate, less for a long walk to "
    "the station and more for a balcony. Rooms only follows area; door_number is noise."
)
_RATES = {"Old Town": 19.0, "Riverside": 16.5, "University": 14.5, "Northfield": 12.0}


def rents(n: int = 1200) -> pd.DataFrame:
    """Flats to let, with text, gaps, an identifier, a bystander and noise."""
    random = np.random.default_rng(0)
    area = random.lognormal(4.15, 0.3, n).round()
    district = random.choice(list(_RATES), n, p=[0.15, 0.25, 0.25, 0.35])
    walk = random.gamma(3, 4, n).round() + 1
    balcony = random.random(n) < 0.4
    rent = 150 + area * pd.Series(district).map(_RATES) - 14 * np.minimum(walk, 20) + 90 * balcony
    return pd.DataFrame(
        {
            "listing_id": [f"L{number}" for number in 10_000 + random.permutation(n)],
            "area_m2": area,
            "rooms": np.clip(area / 25 + random.normal(0, 0.5, n), 1, 6).round().astype(int),
            "district": district,
            "minutes_to_station": np.where(random.random(n) < 0.08, np.nan, walk),
            "balcony": np.where(balcony, "yes", "no"),
            "door_number": random.integers(1, 200, n),
            TARGET: (rent * random.lognormal(0, 0.07, n)).round(),
        }
    )

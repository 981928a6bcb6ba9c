"""A scikit-learn pipeline, trained on a made-up table of numbers and strings."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_ROWS = 3000


def forest(path: Path) -> None:
    """100 trees, grown in full on noisy labels, which gives about 90,000 nodes."""
    random = np.random.default_rng(0)
    age, income, noise = random.standard_normal((3, _ROWS), np.float32)
    city = random.choice(["lima", "oslo", "rome"], _ROWS)
    table = pd.DataFrame({"age": 40 + 9 * age, "income": 5e4 + 2e4 * income, "city": pd.Series(city, dtype=object)})
    labels = np.where(age + income + (city == "oslo") + noise > 1 / 3, "yes", "no")
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["city"]),
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(n_estimators=100, random_state=0)).fit(table, labels)
    model = skl2onnx.to_onnx(pipeline, table.head(1), target_opset={"": 17, "ai.onnx.ml": 3})
    path.write_bytes(model.SerializeToString())

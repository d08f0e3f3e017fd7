"""How far an accuracy can be trusted, when its cases come in groups."""

import numpy as np
import pandas as pd
from scipy.stats import t

CONFIDENCE = 0.95


def half_width(hits: np.ndarray, groups: pd.Series | np.ndarray) -> np.ndarray:
    """Half the interval of each layer's mean in `hits [layers, cases]`, over draws of the groups.

    The intervals hold for all layers at once (Bonferroni), so the best layer's may be quoted.
    """
    residuals = pd.DataFrame(hits.T - hits.mean(1)).groupby(np.asarray(groups)).sum().to_numpy()
    if (count := len(residuals)) < 2:
        return np.ones(len(hits))
    error = np.sqrt((residuals**2).sum(0) * count / (count - 1)) / hits.shape[1]
    return t.ppf(1 - (1 - CONFIDENCE) / (2 * len(hits)), count - 1) * error

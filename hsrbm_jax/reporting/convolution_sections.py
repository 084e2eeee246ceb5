"""The report's feature maps."""

import numpy as np
from matplotlib.figure import Figure

from hsrbm_jax.batching import map_rows
from hsrbm_jax.cases import Cases
from hsrbm_jax.models.units import MaxPooled
from hsrbm_jax.runs.plot_layout import draw_heatmap, draw_mosaic, get_figure, tile_images
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.subsampling import subsample_rows

MAX_PLOTTED_MAPS = 24
_EXAMPLE_COUNT = 6


def plot_feature_maps(model: TrainedModel, examples: Cases, layer: int) -> Figure:
    """The pooling units' means, with an example in each row and a filter in each column; of a signal, one example."""
    units = model.hidden_layers[layer]
    assert isinstance(units, MaxPooled)
    outputs = map_rows(model.encoder(layer, pretrained=True), subsample_rows(examples, _EXAMPLE_COUNT))
    maps = np.asarray(outputs).reshape(len(outputs), -1, units.feature_count).swapaxes(1, 2)
    if units.pooled_shape[0] == 1:
        figure = draw_heatmap(maps[0], None, "filter", cmap="viridis", vmin=0)
        figure.axes[0].set_xlabel("position")
        return figure
    maps = maps[:, :MAX_PLOTTED_MAPS]
    tiles = maps.reshape(-1, units.block_count) / (maps.max() + 1e-30)
    return get_figure(draw_mosaic(tile_images(tiles, units.pooled_shape, maps.shape[1]), "viridis"))

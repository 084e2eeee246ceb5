import numpy as np

from hsrbm_jax.runs import plots


def test_width_plot_joins_the_phases_of_each_layer_and_omits_missing_scores():
    figure = plots.plot_widths(
        {
            "layer 1 round 1": {"width": [8, 8], "validation_score": [np.nan, 0.5]},
            "layer 1": {"width": [3], "validation_score": [0.75]},
            "layer 2 stage 1": {"width": [2], "validation_score": [0.25]},
            "fine-tuning": {"loss": [1.0]},
        }
    )
    widths, scores = ([line.get_xydata().tolist() for line in panel.lines] for panel in figure.axes)
    assert widths == [[[1, 8], [2, 8], [3, 3]], [[1, 2]]]
    assert scores == [[[2, 0.5], [3, 0.75]], [[1, 0.25]]]

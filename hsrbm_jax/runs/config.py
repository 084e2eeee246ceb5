"""The settings of a run. `Config` defines the flags, their help, their ranges and `flags.txt`.

This module does not import JAX, so that `--help` is fast.
"""

import dataclasses
import math
from typing import Any

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.base_config import COLUMN_TYPES_HELP, MAX_EPOCHS, PretrainingConfig, ReadingConfig
from hsrbm_jax.runs.config_checks import check_combinations
from hsrbm_jax.runs.settings import setting_field

__all__ = ["Config", "ReadingConfig"]


@dataclasses.dataclass(frozen=True)
class Config(PretrainingConfig):
    """The settings that determine the result of `hsrbm train`. A setting of None is derived from the data.

    Digests depend on the order of the fields. Give a new field a `legacy_value`.
    """

    label_units: bool = setting_field(False, "Connect softmax label units to the top layer.")
    joint_epochs: int = setting_field(5, "Epochs of joint DBM training.", minimum=0, maximum=MAX_EPOCHS)
    joint_learning_rate: float = setting_field(1e-3, "Peak learning rate of Adam in joint training.", above=0)
    joint_gibbs_steps: int = setting_field(5, "Gibbs sweeps per joint update.", minimum=1)
    mean_field_rounds: int = setting_field(10, "Mean-field iterations in joint training.", minimum=1)

    finetune_epochs: int = setting_field(
        0,
        "Epochs of back-propagation; with 0, a linear read-out is fitted to the labels.",
        minimum=0,
        maximum=MAX_EPOCHS,
    )
    finetune_learning_rate: float = setting_field(0.005, "Peak learning rate of Adam in fine-tuning.", above=0)
    finetune_weight_decay: float = setting_field(0.05, "Weight decay in fine-tuning.", minimum=0)
    prior_precision: float | None = setting_field(
        None,
        "Precision of the prior on the weights in fine-tuning. Default: 1 / (classes − 1); 2.5 for regression.",
        minimum=0,
        legacy_value=0.0,
    )
    finetune_batch_size: int = setting_field(100, "Examples per fine-tuning update.", minimum=1, maximum=math.inf)
    readout: str = setting_field(
        "ridge",
        "Regularisation of the linear read-out: an L2 penalty fitted to the data, or a fixed weight decay.",
        choices=("ridge", "fixed_decay"),
        legacy_value="fixed_decay",
    )
    readout_start: bool = setting_field(
        True, "Initialise the output layer from a fitted linear read-out instead of zero."
    )
    augmented: bool = setting_field(
        True, "Append the mean-field activations of a DBM's upper layers to the network input."
    )
    dropout: float = setting_field(0.0, "Dropout rate of the hidden units in fine-tuning.", minimum=0, below=1)
    input_dropout: float = setting_field(0.0, "Dropout rate of the inputs in fine-tuning.", minimum=0, below=1)
    dropconnect: float = setting_field(0.0, "DropConnect rate of the weights in fine-tuning.", minimum=0, below=1)
    input_noise: float = setting_field(0.0, "Standard deviation of the input noise in fine-tuning.", minimum=0)
    adversarial: float = setting_field(0.0, "Size of the adversarial input perturbation in fine-tuning.", minimum=0)
    consistency: float = setting_field(
        0.0, "Perturbation radius of the consistency loss on unlabelled rows.", minimum=0
    )
    patience: int | None = setting_field(
        None, "Stop fine-tuning after this many epochs without an improved validation score.", minimum=1
    )

    collapse_weight: float | None = setting_field(
        None,
        "λ of the constraint against duplicate and idle units. Default: 1 for hybrid and distinct (tables: 0.1), or 0.",
        minimum=0,
        per_layer=True,
        legacy_value=0.0,
    )
    saturation_weight: float | None = setting_field(
        None,
        "λ of the constraint against saturated units. Default: 0, except for distinct on over 128 Gaussian inputs.",
        minimum=0,
        per_layer=True,
        legacy_value=0.0,
    )
    allow_binomial: bool = setting_field(
        True, "Choose binomial visible units for grey data, if --visible is unset.", legacy_value=False
    )
    adapt_width: bool = setting_field(
        False, "Shrink or grow each layer during training; --hidden gives the starting widths.", legacy_value=False
    )
    shrink: bool | None = setting_field(
        None,
        "Delete the units that --prune removes, instead of masking them. Default: true, except in a sweep.",
        legacy_value=False,
    )
    init_from: str | None = setting_field(
        None, "A finished run to continue, with its scaling. Its settings become the defaults.", legacy_value=None
    )
    sequence_identity: float | None = setting_field(
        None,
        "Identity from which sequences share their weight and their split; 0 for none. Default: 0.8 for an alignment.",
        minimum=0,
        maximum=1,
        traced=False,
        legacy_value=0.0,
    )
    squared_l1_weight: float | None = setting_field(
        None,
        "λ of the squared L1 norm of each unit's weights. Default: 0, except for an RBM on an alignment.",
        minimum=0,
        per_layer=True,
        legacy_value=0.0,
    )
    zero_sum_gauge: bool | None = setting_field(
        None,
        "Store an RBM whose weights sum to zero over each site's symbols. Default: true for an alignment.",
        legacy_value=False,
    )
    column_types: tuple[str, ...] = setting_field((), COLUMN_TYPES_HELP, legacy_value=())
    hidden_trials: int | None = setting_field(
        None,
        "Trials of each binomial hidden unit. Default: in proportion to the inputs per unit.",
        minimum=1,
        maximum=256,
        legacy_value=None,
    )
    validation_data: str | None = setting_field(
        None, "Validation data, instead of rows held out from --data.", legacy_value=None
    )
    exclusive_columns: bool = setting_field(
        False, "In 0/1 data, model each group of mutually exclusive columns as categorical.", legacy_value=False
    )
    select_regularization: bool = setting_field(
        False,
        "Choose the L1 decay and the epochs by validation likelihood, starting from --l1_decay and --epochs.",
        legacy_value=False,
    )
    likelihood_tolerance: float = setting_field(
        1.0, "For --likelihood, the width of the interval, in nats, at which AIS stops.", minimum=0, legacy_value=1.0
    )
    up_down_epochs: int = setting_field(
        0,
        "Epochs of generative fine-tuning of a DBN by the up-down algorithm, at --joint_learning_rate.",
        minimum=0,
        maximum=MAX_EPOCHS,
        legacy_value=0,
    )
    filter_size: tuple[int, ...] = setting_field(
        (),
        "Side of the filters of each convolutional layer, whose --hidden counts filters. Further layers are dense.",
        minimum=1,
        legacy_value=(),
    )
    pool_size: tuple[int, ...] = setting_field(
        (),
        "Side of each convolutional layer's pooling blocks. Default: 2; with labels, more in the top layer.",
        minimum=1,
        legacy_value=(),
    )
    image_shape: tuple[int, ...] = setting_field(
        (),
        "Shape of a row for a convolution: height,width[,channels], or a signal's length. Default: the data's.",
        minimum=1,
        legacy_value=(),
    )
    whiten: bool | None = setting_field(
        None, "Whiten the input of a convolution. Default: true for images with Gaussian units.", legacy_value=None
    )
    upper_learning_rate: float | None = setting_field(
        None,
        "Peak learning rate of the layers above a first, convolutional one. Default: 0.04.",
        above=0,
        legacy_value=None,
    )

    def resolve_layer(self, index: int) -> "Config":
        """Returns these settings with the `for_layer` overrides of layer `index` applied."""
        overrides = {name: value for layer, name, value in self._parse_layer_overrides() if layer == index}
        if index and self.upper_learning_rate:
            overrides = {"learning_rate": self.upper_learning_rate} | overrides
        return dataclasses.replace(self, **overrides, for_layer=())

    def _parse_layer_overrides(self) -> list[tuple[int, str, Any]]:
        per_layer_names = {field.name for field in dataclasses.fields(self) if field.metadata["per_layer"]}
        overrides = []
        for entry in self.for_layer:
            layer, _, assignment = entry.partition(":")
            name, _, text = assignment.partition("=")
            if not layer.isdecimal() or int(layer) >= len(self.hidden) or name not in per_layer_names:
                raise InputError(
                    f"--for_layer={entry} must be LAYER:NAME=VALUE, with a layer from 0 to {len(self.hidden) - 1} "
                    f"and one of {', '.join(sorted(per_layer_names))}"
                )
            overrides.append((int(layer), name, self.parse(name, text)))
        return overrides

    def check(self) -> None:
        super().check()
        check_combinations(self)

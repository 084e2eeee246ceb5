"""The specification of a complete training, as one pytree."""

from collections import OrderedDict

from flax import struct
from jaxtyping import Array, UInt32

from hsrbm_jax.evaluation.partition import Annealing
from hsrbm_jax.numerics import static_field
from hsrbm_jax.pruning.selection import Pruning
from hsrbm_jax.training.finetuning import FineTuning
from hsrbm_jax.training.loop import Metrics
from hsrbm_jax.training.pretraining import LayerPlan
from hsrbm_jax.training.recipes import Stage

type Histories = OrderedDict[str, Metrics]
"""Per-epoch metrics by phase name. JAX sorts the keys of a `dict`, but preserves the order of an `OrderedDict`."""


class TrainingPlan(struct.PyTreeNode):
    """Floats and the seed are leaves, so plans with equal tree structure share one compiled program.

    Attributes:
        seed: the seed from which every key is derived.
        layers: the hidden layers, from the bottom up.
        pruning: an entry for each layer, or empty for no pruning.
        joint_stage: the joint training of a DBM, or None for a DBN.
        finetuning: back-propagation; with 0 epochs, only a linear read-out is fitted.
        visible: the type of the visible units.
        batch_size: rows per update in pretraining and joint training.
        finetune_batch_size: rows per update in fine-tuning.
        mean_field_rounds: mean-field iterations per update in joint training.
        snapshot_count: the number of snapshots of the top RBM to keep.
        has_pretraining: False starts fine-tuning from random weights.
        has_label_units: whether the top RBM has a softmax over the labels.
        starts_from_readout: whether a linear read-out initialises the head for fine-tuning.
        has_fixed_readout_decay: whether a read-out uses a fixed weight decay instead of a fitted L2 penalty.
        is_augmented: whether a DBM's network takes the mean field of its upper layers as extra input.
        measures_likelihood: whether the metrics include the log-likelihood.
        adapts_width: whether each layer's size is only the start of a search. Such a plan cannot be traced.
        shrinks_pruned_layers: whether `pruning` deletes units instead of masking them. Such a plan cannot be traced.
        has_zero_sum_gauge: whether the trained RBM is converted to the zero-sum gauge.
        selects_regularization: whether the L1 decay and the epochs only start a search. Such a plan cannot be traced.
        up_down_stage: the generative fine-tuning of a DBN, or None.
        likelihood_budget: the AIS settings of the metrics, or None for the default.
        fits_base: whether to fit the initial distribution of annealing, which is otherwise derived when it is needed.
        image_shape: the shape of a row, if the first layer is convolutional.
    """

    seed: int | UInt32[Array, ""]
    layers: tuple[LayerPlan, ...]
    pruning: tuple[Pruning, ...]
    joint_stage: Stage | None
    finetuning: FineTuning
    visible: str = static_field()
    batch_size: int = static_field()
    finetune_batch_size: int = static_field()
    mean_field_rounds: int = static_field()
    snapshot_count: int = static_field()
    has_pretraining: bool = static_field()
    has_label_units: bool = static_field()
    starts_from_readout: bool = static_field()
    has_fixed_readout_decay: bool = static_field()
    is_augmented: bool = static_field()
    measures_likelihood: bool = static_field()
    adapts_width: bool = static_field(default=False)
    shrinks_pruned_layers: bool = static_field(default=False)
    fits_base: bool = static_field(default=True)
    has_zero_sum_gauge: bool = static_field(default=False)
    selects_regularization: bool = static_field(default=False)
    up_down_stage: Stage | None = None
    likelihood_budget: Annealing | None = None
    image_shape: tuple[int, ...] | None = static_field(default=None)

    @property
    def has_static_shapes(self) -> bool:
        """Whether no shape depends on the data's values, as `jit` and `vmap` require."""
        return not (self.adapts_width or self.selects_regularization or (self.shrinks_pruned_layers and self.pruning))

"""The base classes of `Config`: settings for reading, splitting and pretraining. This module does not import JAX.

Digests depend on the order of the fields, so add new ones at the end of `Config`.
"""

import dataclasses
import math

from hsrbm_jax.pruning import DEFAULT_GAMMA, METHODS
from hsrbm_jax.runs.settings import Settings, setting_field

PENALTIES = (
    "none",
    "squared_error",
    "cross_entropy",
    "running_cross_entropy",
    "group",
    "mixed_norm",
    "hybrid",
    "distinct",
)
MAX_UNITS = 50_000
MAX_EPOCHS = 10_000_000
KEEP_HELP = "Number of units to keep, or a fraction if below 1. Default: the number that minimises the MDF."
TOLERANCE_HELP = "Keep the minimum number of units that increases the validation error by at most this amount."
COLUMN_TYPES_HELP = (
    "Types of a table's columns, as in age:count,3:categorical. The types are binary, categorical, count, "
    "continuous, skewed and zero_inflated. Default: inferred from the training rows."
)
GAMMA_HELP = "γ, the weight of the unit count in the MDF."


@dataclasses.dataclass(frozen=True)
class ReadingConfig(Settings):
    """Overrides for the properties of a data file that are otherwise detected."""

    label: str | None = setting_field(
        None, "Label column: a name, an index (0 is the first, -1 the last), an array name, or none."
    )
    ignore: tuple[str, ...] = setting_field((), "Columns to exclude, by name or index.")
    header: str = setting_field(
        "auto", "Whether the first row of a table holds column names.", choices=("auto", "yes", "no")
    )
    decimal: str = setting_field("auto", "Decimal separator of a table.", choices=("auto", "point", "comma"))
    encoding: str = setting_field("utf-8", "Text encoding of a table, such as utf-16 or cp1252.")
    cases_in: str = setting_field(
        "auto", "The axis of a .mat file that indexes the examples.", choices=("auto", "rows", "columns")
    )


@dataclasses.dataclass(frozen=True)
class DataConfig(ReadingConfig):
    """The data, their splits, and the seeds."""

    data: str = setting_field(
        "digits", "Training data: digits, iris, mnist, fashion_mnist, tfds:NAME, a file or a directory."
    )
    test_data: str | None = setting_field(None, "Test data, if --data has no test split.")
    weights: str | None = setting_field(None, "A .npy or text file with a weight for each training row.")
    task: str | None = setting_field(
        None, "Supervised task. Default: inferred from the labels.", choices=("classification", "regression")
    )
    test_size: float = setting_field(
        0.2, "Row count, or fraction, of labelled data to hold out if there is no test set.", minimum=0, traced=False
    )
    validation_size: float | None = setting_field(
        None,
        "Row count, or fraction, for validation. Default: 0.1 for fine-tuning and sweeps, otherwise 0.",
        minimum=0,
        traced=False,
    )
    labels: int | None = setting_field(
        None, "Number of training labels to use; the other rows are treated as unlabelled.", minimum=1
    )
    split_seed: int = setting_field(
        0, "Random seed for the splits and the selection of labels.", minimum=0, below=2**32
    )
    seed: int = setting_field(0, "Random seed for training.", minimum=0, below=2**32, traced=True)


@dataclasses.dataclass(frozen=True)
class PretrainingConfig(DataConfig):
    """The architecture, and the training and pruning of each layer."""

    hidden: tuple[int, ...] = setting_field(
        (100,),
        "Number of hidden units in each layer. A mixed table gets a default from its size, a convolution 64 filters.",
        minimum=1,
        maximum=MAX_UNITS,
    )
    model: str = setting_field("dbn", "Architecture of a model with several hidden layers.", choices=("dbn", "dbm"))
    visible: str | None = setting_field(
        None,
        "Visible unit type; mixed has a type for each column. Default: inferred from the data.",
        choices=("bernoulli", "binomial", "gaussian", "spin", "categorical", "mixed"),
    )
    hidden_units: str | None = setting_field(
        None,
        "Hidden unit type. Default: bernoulli; binomial for one narrow layer; drelu for an alignment.",
        choices=("bernoulli", "binomial", "spin", "rectified", "drelu", "gaussian"),
    )
    hidden_bias: float | None = setting_field(
        None,
        "Initial hidden bias. Default: -3 for a sparse layer, 2 for dense rectified units, otherwise 0.",
        per_layer=True,
    )
    weight_scale: float = setting_field(0.01, "Standard deviation of the initial weights.", minimum=0, per_layer=True)
    match_visible: bool = setting_field(
        True,
        "Initialise the visible units from the data statistics, instead of zero or the layer below.",
        per_layer=True,
    )
    for_layer: tuple[str, ...] = setting_field(
        (), "Overrides for one layer, indexed from 0, as in 1:penalty=none,1:epochs=50."
    )

    epochs: int | None = setting_field(
        None,
        "Epochs per layer, summed over its stages; 0 skips pretraining. Default: 20, more for small data sets.",
        minimum=0,
        maximum=MAX_EPOCHS,
        per_layer=True,
    )
    batch_size: int = setting_field(
        100, "Examples per update; with --filter_size, 16 by default.", minimum=1, maximum=math.inf
    )
    optimizer: str = setting_field("adam", "Optimiser for pretraining.", choices=("adam", "sgd"), per_layer=True)
    learning_rate: float | None = setting_field(
        None,
        "Peak learning rate. Default: 0.02, or 0.04 for a dense layer or rpcd; less for few units or many inputs.",
        above=0,
        per_layer=True,
    )
    schedule: str | None = setting_field(
        None,
        "Learning rate schedule. Default: settling for a dense layer or rpcd, otherwise cosine.",
        choices=("cosine", "settling", "linear", "constant"),
        per_layer=True,
    )
    momentum: float | None = setting_field(
        None,
        "Momentum of SGD, or β₁ of Adam. Default: 0.9, or 0 with rpcd, or with the default pcd on discrete data.",
        minimum=0,
        below=1,
        per_layer=True,
    )
    adam_epsilon: float = setting_field(
        0.01,
        "ε of Adam. A large value slows the growth of the weights of rarely active inputs.",
        above=0,
        per_layer=True,
    )
    weight_decay: float | None = setting_field(
        None,
        "L2 decay: each update shrinks the weights by learning rate × decay. Default: 0.01, except for tables.",
        minimum=0,
        per_layer=True,
    )
    l1_decay: float | None = setting_field(
        None,
        "L1 decay: each update moves the weights towards zero by learning rate × decay. Default: 0, except for tables.",
        minimum=0,
        per_layer=True,
    )
    centred: bool = setting_field(True, "Centre the gradient on running means of the units.", per_layer=True)
    sampler: str | None = setting_field(
        None,
        "Sampler: CD; persistent, restarted or conditional CD; parallel or trajectory tempering. Default: by the data.",
        choices=("cd", "pcd", "rpcd", "ccd", "pt", "ptt"),
        per_layer=True,
    )
    gibbs_steps: int | None = setting_field(
        None, "Gibbs sweeps per update. Default: 2 with the default pcd, otherwise 1.", minimum=1, per_layer=True
    )
    chains: int | None = setting_field(
        None,
        "Number of persistent chains. Default: the batch size, or with ccd a quarter of it.",
        minimum=1,
        per_layer=True,
    )
    replicas: int = setting_field(8, "Number of replicas, for pt and ptt.", minimum=2, maximum=1000, per_layer=True)

    penalty: str = setting_field(
        "distinct",
        "Sparsity penalty; distinct is hybrid plus a penalty on the cosines between filters.",
        choices=PENALTIES,
        per_layer=True,
    )
    penalty_weight: float | None = setting_field(
        None,
        "λ of the squared error or the cross entropy. Default: inputs / 260, from 0.3 to 3; 0 for a dense layer.",
        minimum=0,
        per_layer=True,
    )
    target: float | None = setting_field(
        None,
        "p, the target mean activation. Default: 0.1. Setting it makes a distinct layer sparse.",
        above=0,
        below=1,
        per_layer=True,
    )
    group_weight: float | None = setting_field(
        None,
        "λ of the group penalty or the mixed norm. Default: 0.01, more for many inputs; 0 for a dense layer.",
        minimum=0,
        per_layer=True,
    )
    norm_order: float = setting_field(3.0, "r, the order of the mixed norm.", minimum=1, per_layer=True)
    cosine_weight: float | None = setting_field(
        None,
        "λ of the cosine term of the distinct penalty. Default: about 0.3 for each 1,024 inputs.",
        minimum=0,
        per_layer=True,
    )
    grouping: str | None = setting_field(
        None,
        "Grouping method. Default: similarity for hybrid and distinct, otherwise fixed.",
        choices=("similarity", "components", "random", "fixed"),
        per_layer=True,
    )
    threshold: float | None = setting_field(
        None,
        "α: units are grouped if their cosine exceeds it. Overrides --threshold_quantile.",
        minimum=-1,
        maximum=1,
        per_layer=True,
    )
    threshold_quantile: float = setting_field(
        0.5, "Sets α to this quantile of the units' maximum cosines.", minimum=0, maximum=1, per_layer=True
    )
    group_size: int = setting_field(2, "Units per group, for fixed grouping.", minimum=1, per_layer=True)
    regroup_every: int | None = setting_field(
        None, "Interval, in epochs, at which groups are recomputed.", minimum=1, per_layer=True
    )
    first_stage: float = setting_field(
        0.5,
        "Fraction of the epochs that precedes grouping, for hybrid and distinct.",
        above=0,
        below=1,
        traced=False,
        per_layer=True,
    )

    prune: str | None = setting_field(
        None, "Pruning method, applied to each layer before the next is trained.", choices=METHODS
    )
    keep: float | None = setting_field(None, KEEP_HELP, above=0, per_layer=True)
    tolerance: float | None = setting_field(None, TOLERANCE_HELP, minimum=0, per_layer=True)
    gamma: float = setting_field(DEFAULT_GAMMA, GAMMA_HELP, minimum=0, per_layer=True)

    snapshots: int = setting_field(
        0,
        "Number of training snapshots of the top RBM to store, for ptt sampling and likelihood curves.",
        minimum=0,
        maximum=1000,
    )
    likelihood: bool = setting_field(
        False, "Also compute the log-likelihood of the held-out rows, or without those of the training rows."
    )

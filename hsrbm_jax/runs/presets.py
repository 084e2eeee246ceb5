"""Named settings for `--preset`. A flag on the command line overrides its preset."""

from typing import Any

Preset = dict[str, Any]

# The recorded results have no prior in fine-tuning, and a read-out with a fixed decay.
FIXED_SUPERVISION: Preset = {"prior_precision": 0.0, "readout": "fixed_decay"}

# The paper specifies the learning rate, p and α, but not λ, the batch size, stage lengths or initial biases.
# With these values, 15 epochs on MNIST without a penalty give about 6 duplicate filters of 16, as in the paper.
PAPER_TRAINING: Preset = {
    **FIXED_SUPERVISION,
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "momentum": 0.0,
    "schedule": "constant",
    "centred": False,
    "weight_decay": 0.0,
    "hidden_bias": 0.0,
    "match_visible": False,
    "batch_size": 200,
    "target": 0.01,
    "threshold": 0.7,
    "collapse_weight": 0.0,
    "allow_binomial": False,
}
# Tuned on 10,000 held-out MNIST training images, and shared by all deep models for a fair comparison.
_DEEP: Preset = {
    **FIXED_SUPERVISION,
    "data": "mnist",
    "hidden": (500, 200),
    "epochs": 10,
    "learning_rate": 0.02,
    "penalty": "hybrid",
    "penalty_weight": 1.0,
    "collapse_weight": 0.0,
    "allow_binomial": False,
    "validation_size": 0.0,
    "finetune_epochs": 60,
    "finetune_batch_size": 200,
    "finetune_learning_rate": 0.006,
    "finetune_weight_decay": 0.05,
    "input_dropout": 0.2,
    "adversarial": 0.7,
    "readout_start": False,
}
_DBM = _DEEP | {"model": "dbm", "label_units": True, "joint_epochs": 2, "mean_field_rounds": 5, "augmented": False}
_CONVOLUTION: Preset = {
    "data": "mnist",
    "hidden": (32, 64),
    "filter_size": (5, 5),
    "batch_size": 16,
    "validation_size": 0.0,
}

PRESETS: dict[str, Preset] = {
    "paper": {
        **PAPER_TRAINING,
        "hidden": (16,),
        "epochs": 15,
        "penalty": "hybrid",
        "penalty_weight": 0.3,
        "group_weight": 0.3,
    },
    # Without the cosine penalty all units align with the first principal component, and the model misses a cluster.
    "haplotypes": {
        "hidden": (8,),
        "hidden_units": "bernoulli",
        "collapse_weight": 0.0,
        "allow_binomial": False,
        "hidden_bias": 0.0,
        "penalty": "distinct",
        "penalty_weight": 0.0,
        "group_weight": 0.0,
        "cosine_weight": 30.0,
        "optimizer": "sgd",
        "learning_rate": 0.03,
        "momentum": 0.0,
        "weight_decay": 0.0,
        "sampler": "ptt",
        "replicas": 8,
        "chains": 32,
        "epochs": 250,
        "snapshots": 20,
    },
    # The other settings are the defaults for an alignment, which depend on its size.
    "protein": {"visible": "categorical", "sequence_identity": 0.8, "hidden": (150,)},
    "hsdbm": _DBM,
    "dbm": _DBM | {"penalty": "none"},
    "hsdbn": _DEEP,
    "dbn": _DEEP | {"penalty": "none"},
    "random_start": _DEEP | {"epochs": 0},
    "hsdbm_wide": _DBM | {"hidden": (500, 1000), "epochs": 6, "joint_epochs": 1, "dropout": 0.2, "finetune_epochs": 80},
    "hsdbm_1000_labels": {
        **_DBM,
        "augmented": True,
        "labels": 1000,
        "joint_epochs": 1,
        "finetune_epochs": 15,
        "finetune_batch_size": 100,
        "input_dropout": 0.0,
        "adversarial": 0.0,
        "consistency": 2.0,
    },
    # Momentum makes the weights of the modes oscillate, since persistent chains follow them with a lag.
    "density": {
        "label": "none",
        "hidden": (100,),
        "hidden_units": "bernoulli",
        "hidden_bias": -3.0,
        "penalty": "none",
        "sampler": "pcd",
        "gibbs_steps": 3,
        "learning_rate": 0.03,
        "momentum": 0.0,
        "adam_epsilon": 0.03,
        "weight_decay": 0.0,
        "exclusive_columns": True,
        "select_regularization": True,
        "likelihood": True,
        "likelihood_tolerance": 0.15,
    },
    "convolution": {
        **_CONVOLUTION,
        "finetune_epochs": 15,
        "finetune_learning_rate": 0.01,
        "dropout": 0.2,
        "adversarial": 0.7,
    },
    "convolution_frozen": _CONVOLUTION | {"hidden": (32, 128)},
    "convolution_1000_labels": {
        **_CONVOLUTION,
        "hidden": (16, 32),
        "labels": 1000,
        "finetune_epochs": 2,
        "finetune_batch_size": 32,
        "finetune_learning_rate": 0.01,
        "consistency": 2.0,
    },
    "likelihood": {
        "hidden": (500,),
        "allow_binomial": False,
        "penalty": "none",
        "sampler": "pcd",
        "hidden_bias": -1.5,
        "gibbs_steps": 3,
        "learning_rate": 0.015,
        "adam_epsilon": 0.03,
        "momentum": 0.5,
        "weight_decay": 0.0,
        "l1_decay": 0.0045,
        "epochs": 400,
    },
}

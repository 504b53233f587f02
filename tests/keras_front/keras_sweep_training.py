"""Losses, and through `fit` the metrics, optimisers, schedules, regularisers and constraints."""

import functools

import keras
import numpy as np
from keras import layers, ops, optimizers
from keras_sweep import B, Case, Whole, floats, ints, public

LOGITS, CHANCES, WEIGHTS = floats(B, 4), floats(B, 4, low=0.05, high=0.95), floats(B, low=0, high=2)
BITS, CLASSES = ints(B, 4, high=2), ints(B, high=4)


def loss(names, truth, prediction, *options, **settings):
    """The class, with each set of options and sample weights, and then the function if one is named."""
    names = [f"losses.{name}" for name in names.split()]

    def function(y, guess, weights):
        values = [public(names[0])(**given)(y, guess, sample_weight=weights) for given in ({}, *options)]
        return values + [public(name)(ops.cast(y, "float32"), guess) for name in names[1:]]

    return Case(" ".join(names), function, truth, prediction, WEIGHTS, grad=(1,), **settings)


FROM_LOGITS, SMOOTH = {"from_logits": True}, {"label_smoothing": 0.1}
REDUCTIONS = [{"reduction": name} for name in ("sum", "mean", "mean_with_sample_weight", None)]
LOSSES = [
    loss("MeanSquaredError mean_squared_error", CHANCES, LOGITS, *REDUCTIONS),
    loss("MeanAbsoluteError mean_absolute_error", CHANCES, LOGITS),
    loss("MeanAbsolutePercentageError mean_absolute_percentage_error", CHANCES, LOGITS),
    loss("MeanSquaredLogarithmicError mean_squared_logarithmic_error", CHANCES, LOGITS),
    loss("Huber huber", CHANCES, LOGITS, {"delta": 0.3}),
    loss("LogCosh log_cosh", CHANCES, LOGITS),
    loss("CosineSimilarity cosine_similarity", CHANCES, LOGITS),
    loss("Hinge hinge", BITS, LOGITS),
    loss("SquaredHinge squared_hinge", BITS, LOGITS),
    loss("CategoricalHinge categorical_hinge", BITS, LOGITS),
    loss("KLDivergence kl_divergence", CHANCES, CHANCES),
    loss("Poisson poisson", BITS, CHANCES),
    loss("BinaryCrossentropy binary_crossentropy", BITS, CHANCES, FROM_LOGITS, SMOOTH),
    loss(
        "BinaryFocalCrossentropy binary_focal_crossentropy",
        BITS,
        CHANCES,
        FROM_LOGITS | {"apply_class_balancing": True},
    ),
    loss("CategoricalCrossentropy categorical_crossentropy", CHANCES, CHANCES, FROM_LOGITS, SMOOTH),
    loss(
        "CategoricalFocalCrossentropy categorical_focal_crossentropy", CHANCES, CHANCES, FROM_LOGITS | SMOOTH
    ),
    loss(
        "SparseCategoricalCrossentropy sparse_categorical_crossentropy",
        CLASSES,
        CHANCES,
        FROM_LOGITS,
        {"ignore_class": 1},
    ),
    loss(
        "SparseCategoricalFocalCrossentropy sparse_categorical_focal_crossentropy",
        CLASSES,
        CHANCES,
        FROM_LOGITS,
    ),
    loss("CategoricalGeneralizedCrossEntropy", CLASSES, CHANCES, {"q": 0.9}),
    Case("losses.categorical_generalized_cross_entropy", {"q": 0.5}, CLASSES, CHANCES),
    loss("Dice dice", BITS, CHANCES, {"axis": 1}),
    loss("Tversky tversky", BITS, CHANCES, {"alpha": 0.2, "axis": 1}),
    loss("Circle circle", ints(B, high=2), floats(B, 4, low=-0.3, high=0.3), {"gamma": 4}, tolerance=1e-4),
    loss("CTC ctc", ints(B, 2, low=1, high=4), floats(B, 5, 4)),
]


def fitted(run_eagerly, targets="values", optimizer="sgd", metrics=None, activation=None, **dense):
    """The history and all state after two epochs, each of which ends in a short batch."""
    rng = np.random.default_rng(0)
    model = keras.Sequential([keras.Input((5,)), layers.Dense(6, **dense), layers.Dense(4, activation)])
    model.set_weights([rng.uniform(-0.7, 0.7, weight.shape) for weight in model.weights])
    classes = rng.integers(4, size=21)
    y = {
        "values": rng.uniform(0.1, 1, (21, 4)),
        "bits": rng.integers(2, size=(21, 4)),
        "classes": classes,
        "one_hot": np.eye(4)[classes],
    }[targets]
    loss = "sparse_categorical_crossentropy" if targets == "classes" else "mse"
    model.compile(optimizer, loss, run_eagerly=run_eagerly, auto_scale_loss=False, **metrics or {})
    x, weights = rng.standard_normal((21, 5)), rng.uniform(0.2, 2, 21)
    history = model.fit(x, y, 8, 2, sample_weight=weights, shuffle=False, verbose=0).history
    logs = {name: np.float32(values) for name, values in history.items()}
    return logs, model.weights, model.optimizer.variables, model.metrics_variables


def metrics(targets, plain, weighted=True, **with_options):
    """All in one model. A name in lower case is a function's."""
    wanted = {name: {} for name in plain.split()} | with_options

    def function(run_eagerly):
        found = {name: public(f"metrics.{name}") for name in wanted}
        made = [x(name=name, **wanted[name]) if isinstance(x, type) else x for name, x in found.items()]
        return fitted(
            run_eagerly,
            targets,
            metrics={"weighted_metrics" if weighted else "metrics": made},
            activation="sigmoid",
        )

    return Whole(" ".join(f"metrics.{name}" for name in wanted), function, tolerance=1e-4)


def _averages(x, weights):
    results = []
    for metric in (keras.metrics.Mean(), keras.metrics.Sum()):
        state = metric.stateless_update_state(metric.variables, x, weights)
        results.append(metric.stateless_result(metric.stateless_update_state(state, x[:, 0] * 3)))
    return results


METRICS = [
    metrics(
        "values",
        """MeanAbsoluteError MeanAbsolutePercentageError MeanSquaredError MeanSquaredLogarithmicError
        RootMeanSquaredError LogCoshError CosineSimilarity KLDivergence Poisson ConcordanceCorrelation
        PearsonCorrelation concordance_correlation pearson_correlation Accuracy R2Score""",
        MeanMetricWrapper={"fn": lambda y, guess: ops.max(y * guess, -1)},
    ),
    metrics(
        "bits",
        """BinaryAccuracy binary_accuracy BinaryCrossentropy Hinge SquaredHinge CategoricalHinge
        FalseNegatives FalsePositives TrueNegatives AUC""",
        TruePositives={"thresholds": [0.3, 0.6]},
        Precision={"top_k": 2},
        Recall={"class_id": 1},
    ),
    metrics(
        "bits",
        "BinaryIoU",
        weighted=False,  # Keras can't give these a weight for each sample
        AUC={"curve": "PR", "thresholds": [0.2, 0.5, 0.6]},
    ),
    metrics(
        "bits",
        "",
        PrecisionAtRecall={"recall": 0.5},
        RecallAtPrecision={"precision": 0.4},
        SensitivityAtSpecificity={"specificity": 0.5},
        SpecificityAtSensitivity={"sensitivity": 0.5, "num_thresholds": 9},
        F1Score={"threshold": 0.5, "average": "weighted"},
    ),
    metrics(
        "one_hot",
        "CategoricalAccuracy categorical_accuracy top_k_categorical_accuracy CategoricalCrossentropy",
        TopKCategoricalAccuracy={"k": 2},
        FBetaScore={"beta": 2.0},
        OneHotIoU={"num_classes": 4, "target_class_ids": [0, 2]},
        OneHotMeanIoU={"num_classes": 4},
    ),
    metrics(
        "classes",
        """SparseCategoricalAccuracy sparse_categorical_accuracy sparse_top_k_categorical_accuracy
        SparseCategoricalCrossentropy""",
        SparseTopKCategoricalAccuracy={"k": 2},
        IoU={"num_classes": 4, "target_class_ids": [1], "sparse_y_pred": False},
        MeanIoU={"num_classes": 4, "ignore_class": 0, "sparse_y_pred": False},
    ),
    Whole(
        "metrics.Mean metrics.Sum", lambda _: _averages(ops.reshape(ops.arange(6.0), (3, 2)), ops.arange(3.0))
    ),
]


def optimiser(name, make=None, sample=False, **options):
    def function(run_eagerly):
        return fitted(run_eagerly, optimizer=(make or public(f"optimizers.{name}"))(**options))

    remark = options or ("" if make is None else "wrapped")
    return Whole(f"optimizers.{name}: {remark}", function, tolerance=1e-4, sample=sample)


def _loss_scaled(initial_scale, **options):
    return optimizers.LossScaleOptimizer(optimizers.Adam(**options), initial_scale, dynamic_growth_steps=2)


def _by_variable():
    return optimizers.MultiOptimizer(optimizers.OptimizerMap(optimizers.SGD(), {".*bias": optimizers.Adam()}))


PLAIN = "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lamb Lion Muon Nadam RMSprop ScheduleFreeAdamW"
OPTIMISERS = [
    *(optimiser(name, learning_rate=0.05) for name in PLAIN.split()),
    optimiser("SGD", momentum=0.9, nesterov=True, weight_decay=0.1, clipnorm=0.2),
    optimiser("SGD", clipvalue=0.05, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=4),
    optimiser("Adam", amsgrad=True, global_clipnorm=0.3, loss_scale_factor=8.0),
    optimiser("Adam", gradient_accumulation_steps=4, use_ema=True, weight_decay=0.1),
    optimiser("RMSprop", momentum=0.5, centered=True, gradient_accumulation_steps=2),
    optimiser("Ftrl", l1_regularization_strength=0.1, l2_shrinkage_regularization_strength=0.1, beta=0.1),
    optimiser("LossScaleOptimizer", _loss_scaled, initial_scale=256.0),
    optimiser("LossScaleOptimizer", _loss_scaled, initial_scale=2.0**127, use_ema=True),  # it overflows
    optimiser("MultiOptimizer optimizers.OptimizerMap", _by_variable),
]

SCHEDULES = {
    "CosineDecay": (0.01, 3, 0.1, "cosine", 0.1, 2),
    "CosineDecayRestarts": (0.1, 2, 1.7, 0.5),
    "ExponentialDecay": (0.1, 2, 0.5, True),
    "InverseTimeDecay": (0.1, 2, 0.5),
    "PiecewiseConstantDecay": ([1, 3], [0.1, 0.05, 0.01]),
    "PolynomialDecay": (0.1, 3, 0.01, 2.0, True),
}


def _scheduled(name, run_eagerly):
    return fitted(run_eagerly, optimizer=optimizers.SGD(public(name)(*SCHEDULES[name.split(".")[-1]])))


def restricted(**given):
    def function(run_eagerly):
        made = {role: public(name)(*arguments) for role, (name, *arguments) in given.items()}
        return fitted(run_eagerly, **made)

    return Whole(" ".join(name for name, *_ in given.values()), function, tolerance=1e-4)


CASES = [
    *LOSSES,
    *METRICS,
    *OPTIMISERS,
    *(
        Whole(name, functools.partial(_scheduled, name))
        for name in map("optimizers.schedules.{}".format, SCHEDULES)
    ),
    restricted(
        kernel_regularizer=("regularizers.OrthogonalRegularizer", 0.5),
        bias_regularizer=("regularizers.L1", 0.1),
        kernel_constraint=("constraints.MaxNorm", 0.8),
        bias_constraint=("constraints.NonNeg",),  # it makes zeros, at which L1 has its kink
    ),
    restricted(
        kernel_regularizer=("regularizers.L1L2", 0.1, 0.2),
        activity_regularizer=("regularizers.L2", 0.1),
        kernel_constraint=("constraints.MinMaxNorm", 0.7, 0.9, 0.5),
        bias_constraint=("constraints.UnitNorm",),
    ),
]

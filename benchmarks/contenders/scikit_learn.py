"""scikit-learn, in float32. Its users read tables with pandas."""

import tempfile
from functools import partial

import pandas as pd
from contenders import estimator_jobs
from contenders.binary import build_command, wait_for_result  # noqa: F401
from jobs import LEARNING_RATE, TOP_LAYER_SIZE, Job, Work
from sklearn.feature_selection import f_classif
from sklearn.neural_network import BernoulliRBM, MLPClassifier
from sklearn.pipeline import make_pipeline

_LOAD_ROWS = "rows = numpy.load('../rows.npy')"

training = hybrid_training = whole_fit = partial(estimator_jobs.training, BernoulliRBM)
sparse_training = partial(estimator_jobs.sparse_training, BernoulliRBM)
sparse_transform = partial(estimator_jobs.sparse_transform, BernoulliRBM)
partial_fit = partial(estimator_jobs.repeat_method, "partial_fit", BernoulliRBM)
transform = partial(estimator_jobs.repeat_method, "transform", BernoulliRBM)
pseudo_likelihood = partial(estimator_jobs.repeat_method, "score_samples", BernoulliRBM)
gibbs = sampling = partial(estimator_jobs.repeat_method, "gibbs", BernoulliRBM)


def sweep(job: Job) -> Work:
    rows = job.make_rows()
    return lambda: [
        estimator_jobs.build_estimator(BernoulliRBM, job, rate).fit(rows) for rate in job.list_learning_rates()
    ]


def dbn_training(job: Job) -> Work:
    below, above = (estimator_jobs.build_estimator(BernoulliRBM, job) for _ in range(2))
    return partial(make_pipeline(below, above.set_params(n_components=TOP_LAYER_SIZE)).fit, job.make_rows())


def _build_network(job: Job, epochs: int) -> MLPClassifier:
    return MLPClassifier((job.hidden, TOP_LAYER_SIZE), "logistic", batch_size=job.batch, max_iter=epochs)


finetuning = partial(estimator_jobs.finetuning, _build_network)
predict = partial(estimator_jobs.predict, _build_network)


def unit_scores(job: Job) -> Work:
    return partial(f_classif, job.make_rows(), job.make_labels())


def loading(job: Job) -> Work:
    file = tempfile.NamedTemporaryFile(suffix=".csv")  # noqa: SIM115
    job.save_table(file.name)
    return lambda: pd.read_csv(file.name, header=None).to_numpy()


def _build_script(*lines: str) -> list[str]:
    return ["-c", "\n".join(["import joblib, numpy", "from sklearn.neural_network import BernoulliRBM", *lines])]


def _format_fit(job: Job, epochs: int, rate: float | str = LEARNING_RATE) -> str:
    return f"BernoulliRBM({job.hidden}, learning_rate={rate}, batch_size={job.batch}, n_iter={epochs}).fit(rows)"


def _build_model_command(job: Job, *lines: str) -> Work:
    setup = _build_script(_LOAD_ROWS, f"joblib.dump({_format_fit(job, 1)}, '../model')")
    return build_command(job, _build_script("model = joblib.load('../model')", *lines), setup)


def train_command(job: Job) -> Work:
    """The shortest script that trains and saves. Like those below, it writes no metrics, checkpoints or report."""
    return build_command(job, _build_script(_LOAD_ROWS, f"joblib.dump({_format_fit(job, job.steps)}, 'model')"))


def sweep_command(job: Job) -> Work:
    models = f"[{_format_fit(job, job.steps, 'rate')} for rate in {job.list_learning_rates()}]"
    return build_command(job, _build_script(_LOAD_ROWS, f"joblib.dump({models}, 'models')"))


def transform_command(job: Job) -> Work:
    return _build_model_command(job, _LOAD_ROWS, "numpy.save('features.npy', model.transform(rows))")


def sample_command(job: Job) -> Work:
    start = f"v = numpy.zeros(({job.rows}, {job.visible}), 'f')"
    return _build_model_command(
        job, start, f"for _ in range({job.steps}): v = model.gibbs(v)", "numpy.save('samples.npy', v)"
    )

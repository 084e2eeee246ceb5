"""This library's estimators, from NumPy arrays to NumPy arrays."""

from functools import partial

from contenders import estimator_jobs
from jobs import TOP_LAYER_SIZE, Job, Work

from hsrbm_jax.estimators import RBM, DBNClassifier, fisher_score

wait_for_result = id
training = whole_fit = partial(estimator_jobs.training, RBM)
sparse_training = partial(estimator_jobs.sparse_training, RBM)
sparse_transform = partial(estimator_jobs.sparse_transform, RBM)
partial_fit = partial(estimator_jobs.repeat_method, "partial_fit", RBM)
transform = partial(estimator_jobs.repeat_method, "transform", RBM)
pseudo_likelihood = partial(estimator_jobs.repeat_method, "score_samples", RBM)
gibbs = partial(estimator_jobs.repeat_method, "gibbs", RBM)


def _build_network(job: Job, epochs: int) -> DBNClassifier:
    settings = {"finetune_batch_size": job.batch}
    return DBNClassifier((job.hidden, TOP_LAYER_SIZE), epochs=0, finetune_epochs=epochs, settings=settings)


finetuning = partial(estimator_jobs.finetuning, _build_network)
predict = partial(estimator_jobs.predict, _build_network)


def unit_scores(job: Job) -> Work:
    return partial(fisher_score, job.make_rows(), job.make_labels())
